package dev.edgekit.engine

import dev.edgekit.BundleException
import dev.edgekit.InputException
import java.io.File
import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer

/** The name of the CPU engine in a manifest. */
internal const val OWN_RUNTIME = "edgekit"

/** A file that the CPU engine has mapped and checked, with its threads and its cache. */
internal class Program(private val engine: Engine, private val file: File, capacity: Int) : AutoCloseable {
    private val native = Native.load()
    private val handle: Long
    val kernels = native.kernels()

    init {
        val path = file.path.toByteArray().let { direct(it.size + 1).put(it) }
        val opened = direct(Long.SIZE_BYTES)
        val fault = native.open(path, engine.settings.threads, capacity, opened)
        if (fault != null) throw BundleException("Cannot load $file: $fault.")
        handle = opened.getLong(0)
    }

    /** [input] is token ids or floats. Both buffers are direct, and exactly as large as the call. */
    fun run(input: Buffer, output: FloatBuffer?, tokens: Int, rows: Int, firstSlot: Int) {
        val fault = native.run(handle, input as? IntBuffer, input as? FloatBuffer, output, tokens, rows, firstSlot)
        if (fault == null) return
        throw if (engine.stopped) Stopped() else BundleException("$file cannot compute this: $fault.")
    }

    /** The earliest first slot for which window layers compute nothing again. */
    fun earliestSlot(): Int = native.earliestSlot(handle)

    fun savedBytes(tokens: Int): Long = native.savedBytes(handle, tokens)

    /** Fills [bytes], a direct buffer of exactly that size, with all that it holds of the first tokens. */
    fun save(tokens: Int, bytes: ByteBuffer) {
        val fault = native.save(handle, tokens, bytes) ?: return
        throw if (engine.stopped) Stopped() else InputException("The state cannot be saved: $fault.")
    }

    fun restore(tokens: Int, bytes: ByteBuffer) {
        val fault = native.restore(handle, tokens, bytes)
        if (fault != null) throw InputException("The state cannot be loaded: $fault.")
    }

    /** Makes window layers keep all entries, as eviction needs. It must precede every run. */
    fun keepAll() = native.keepAll(handle)

    /** Moves what stays of a full cache to its front. [ropes] has each layer's frequencies, or null. */
    fun evict(ropes: List<DoubleBuffer?>, sinks: Int, scored: Int, recent: Int) = ropes.forEachIndexed { layer, rope ->
        val fault = native.evict(handle, rope, layer, ropes.size, sinks, scored, recent)
        if (fault != null) throw BundleException("$file cannot evict: $fault.")
    }

    /** The recurrent state, which may be edited until the program is closed. */
    fun state(): ByteBuffer = native.state(handle)

    fun cancel(cancelled: Boolean) = native.cancel(handle, cancelled)

    override fun close() = native.close(handle)
}
