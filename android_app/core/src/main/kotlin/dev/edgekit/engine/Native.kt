package dev.edgekit.engine

import dev.edgekit.EdgekitException
import java.io.File
import java.nio.Buffer
import java.nio.ByteBuffer

/** The CPU engine's functions, which edgekit/native/api/jni.c defines. One that can fail returns why, or null. */
internal object Native {
    private val loaded by lazy {
        try {
            if (System.getProperty("java.vendor") == "The Android Project") System.loadLibrary("edgekit") else unpack()
        } catch (error: UnsatisfiedLinkError) {
            throw EdgekitException("The CPU engine's library did not load on this device: $error", error)
        }
    }

    fun load(): Native = also { loaded }

    /** On a desktop, the library lies in the jar. */
    private fun unpack() {
        val system = listOf("Linux" to "linux", "Mac" to "macos", "Windows" to "windows")
            .find { System.getProperty("os.name").startsWith(it.first) }?.second
        val platform = "$system-${if (System.getProperty("os.arch") == "aarch64") "arm64" else "x86_64"}"
        val library = Native::class.java.getResourceAsStream("/dev/edgekit/engine/$platform.so")
            ?: throw EdgekitException("This jar has no CPU engine for $platform. Build it with -Pdesktops=$platform.")
        val file = File.createTempFile("edgekit", ".so").apply { deleteOnExit() }
        library.use { file.outputStream().use(it::copyTo) }
        System.load(file.path)
    }

    external fun open(path: Buffer, threads: Int, capacity: Int, opened: Buffer): String?

    external fun run(
        engine: Long,
        ids: Buffer?,
        floats: Buffer?,
        output: Buffer?,
        tokens: Int,
        rows: Int,
        firstSlot: Int
    ): String?

    external fun evict(
        engine: Long,
        frequencies: Buffer?,
        cache: Int,
        caches: Int,
        sinks: Int,
        scored: Int,
        recent: Int
    ): String?

    external fun state(engine: Long): ByteBuffer

    external fun earliestSlot(engine: Long): Int

    external fun savedBytes(engine: Long, tokens: Int): Long

    external fun save(engine: Long, tokens: Int, bytes: ByteBuffer): String?

    external fun restore(engine: Long, tokens: Int, bytes: ByteBuffer): String?

    external fun keepAll(engine: Long)

    external fun cancel(engine: Long, cancelled: Boolean)

    external fun defaultThreads(): Int

    external fun kernels(): String

    external fun build(): String

    external fun close(engine: Long)
}
