package dev.edgekit.runner

import dev.edgekit.BundleException
import dev.edgekit.Tensor
import dev.edgekit.bundle.Port
import dev.edgekit.bundle.readingFiles
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import java.io.DataInputStream
import java.io.File
import java.util.zip.ZipFile

private const val MAGIC_AND_VERSION = 8
private val SHAPE = Regex("""'shape': \(([\d, ]{0,200})\)""")

/** Reads a probe's `.npz`, which edgekit wrote row by row and in the ports' own types. */
internal fun readArrays(file: File, ports: List<Port>): List<Tensor> = readingFiles(file) {
    ZipFile(file).use { archive ->
        ports.map { port ->
            val missing = BundleException("$file has no array ${port.name}.")
            DataInputStream(
                archive.getInputStream(archive.getEntry("${port.name}.npy") ?: throw missing)
            ).use { input ->
                fun next(count: Int) = ByteArray(count).also(input::readFully)

                next(MAGIC_AND_VERSION)
                val header = String(next(input.readUnsignedByte() + 256 * input.readUnsignedByte()))
                val sizes = (SHAPE.find(header) ?: throw missing).groupValues[1]
                val shape = sizes.split(',').mapNotNull { it.trim().toIntOrNull() }
                val bytes = next(byteCount(port.dtype, *shape.map(Int::toLong).toLongArray()))
                Tensor(port.dtype, shape, direct(bytes.size).apply { duplicate().put(bytes) })
            }
        }
    }
}
