package dev.edgekit.engine

import dev.edgekit.BundleException
import java.nio.ByteBuffer
import java.nio.ByteOrder

private fun widthOf(dtype: String): Int = when (dtype) {
    "int64" -> 8
    "float32", "int32" -> 4
    "int16", "uint16" -> 2
    "int8", "uint8", "bool" -> 1
    else -> refuseType(dtype)
}

internal fun refuseType(dtype: String): Nothing =
    throw BundleException("The bundle has a port of $dtype, which the Kotlin runtime does not serve.")

internal fun byteCount(dtype: String, vararg shape: Long): Int {
    val bytes = shape.fold(widthOf(dtype).toDouble()) { product, size -> product * size }
    if (shape.any { it < 0 } || bytes > 1 shl 30) throw BundleException("A tensor of ${shape.toList()} is too large.")
    return bytes.toInt()
}

/** Memory that native code reads and writes in place. */
internal fun direct(bytes: Int): ByteBuffer = ByteBuffer.allocateDirect(maxOf(bytes, 1)).order(ByteOrder.nativeOrder())

internal fun directCopy(bytes: ByteBuffer): ByteBuffer =
    direct(bytes.remaining()).apply { duplicate().put(bytes.duplicate()) }
