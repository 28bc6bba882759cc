package dev.edgekit.binding

import dev.edgekit.EdgekitException
import dev.edgekit.InputException
import dev.edgekit.engine.Owner
import java.nio.ByteBuffer
import java.nio.ByteOrder

/** Zeros in native memory. A direct buffer would count against an app's small heap, and wait for the GC. */
internal class Memory(val sizeBytes: Long) : AutoCloseable {
    val address = native.allocate(sizeBytes)

    init {
        if (address == 0L) throw EdgekitException("There is no memory for ${sizeBytes / 1_000_000} MB.")
    }

    val bytes: ByteBuffer get() = viewOf(address, sizeBytes)

    fun longAt(index: Int): Long = bytes.getLong(index * Long.SIZE_BYTES)

    /** Copies one of the rows of floats that it holds. */
    fun floatRow(row: Int, width: Int): FloatArray {
        val rowBytes = width.toLong() * Float.SIZE_BYTES
        return FloatArray(width).also { viewOf(address + row * rowBytes, rowBytes).asFloatBuffer().get(it) }
    }

    override fun close() = native.free(address)
}

internal fun Owner.memory(count: Int, bytesEach: Int): Memory = own(Memory(count.toLong() * bytesEach))

/** Returns the address of a copy in UTF-8, which ends with a zero. */
internal fun Owner.stringOf(text: String): Long {
    val encoded = try {
        text.encodeToByteArray(throwOnInvalidSequence = true)
    } catch (error: CharacterCodingException) {
        throw InputException("A text has half of a surrogate pair, which is no character.", error)
    }
    return memory(encoded.size + 1, 1).apply { bytes.put(encoded) }.address
}

internal fun viewOf(address: Long, sizeBytes: Long): ByteBuffer {
    if (sizeBytes > Int.MAX_VALUE) throw EdgekitException("A buffer of ${sizeBytes / 1_000_000} MB is too large.")
    val view = if (sizeBytes == 0L) ByteBuffer.allocateDirect(0) else native.view(address, sizeBytes.toInt())
    return view.order(ByteOrder.nativeOrder())
}

internal fun stringAt(address: Long): String? {
    if (address == 0L) return null
    val bytes = ByteArray(native.length(address))
    viewOf(address, bytes.size.toLong()).get(bytes)
    return bytes.decodeToString()
}
