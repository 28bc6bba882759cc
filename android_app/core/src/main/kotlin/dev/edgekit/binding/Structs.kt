package dev.edgekit.binding

import dev.edgekit.Chroma
import dev.edgekit.Frame
import dev.edgekit.InputException
import dev.edgekit.Tensor
import dev.edgekit.engine.Owner
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.directCopy
import dev.edgekit.requireBundle
import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.IntBuffer

// The pictures and tensors of edgekit.h. What an owner has made lasts until it is closed.

private const val MAX_RANK = 7
private const val TENSOR_BYTES = Long.SIZE_BYTES + (1 + MAX_RANK) * Int.SIZE_BYTES

/** Returns the address of an array of `edgekit_picture`. */
internal fun Owner.picturesOf(frames: List<Frame>): Long {
    val pictures = memory(frames.size, native.pictureBytes()).address
    for ((index, frame) in frames.withIndex()) {
        native.setPicture(
            pictures,
            index,
            addressOf(frame.pixels),
            frame.pixels.sizeBytes,
            frame.width,
            frame.height,
            frame.stride,
            frame.format.ordinal,
            frame.rotation,
            frame.colourRange.ordinal,
            frame.chroma?.let { chromaOf(it) } ?: 0
        )
    }
    return pictures
}

private fun Owner.chromaOf(chroma: Chroma): Long = memory(4, Long.SIZE_BYTES).apply {
    bytes.putLong(addressOf(chroma.u)).putLong(addressOf(chroma.v))
        .putLong(minOf(chroma.u.sizeBytes, chroma.v.sizeBytes)).putInt(chroma.stride).putInt(chroma.pixelStride)
}.address

/** Returns the address of an `edgekit_tensors`, whose values are floats. */
internal fun Owner.tensorsOf(tensors: List<Tensor>): Long {
    val items = memory(tensors.size, TENSOR_BYTES)
    for ((index, tensor) in tensors.withIndex()) {
        requireBundle(tensor.shape.size <= MAX_RANK) { "A tensor of ${tensor.shape} has too many axes." }
        val floats = if (tensor.type == "float32") tensor else Tensor(tensor.toFloats(), *tensor.shape.toIntArray())
        val item = viewOf(items.address + index * TENSOR_BYTES, TENSOR_BYTES.toLong())
        item.putLong(addressOf(floats.bytes)).putInt(tensor.shape.size)
        tensor.shape.forEach(item::putInt)
    }
    return memory(2, Long.SIZE_BYTES).apply { bytes.putLong(items.address).putLong(tensors.size.toLong()) }.address
}

/** Copies the tensors of an `edgekit_tensors`. */
internal fun tensorsIn(list: Memory): List<Tensor> = List(list.longAt(1).toInt()) { index ->
    val item = viewOf(list.longAt(0) + index * TENSOR_BYTES, TENSOR_BYTES.toLong())
    val values = item.getLong()
    val shape = List(item.getInt()) { item.getInt() }
    copiedFloats(values, shape)
}

internal fun floatBytes(shape: List<Int>): Int = byteCount("float32", *shape.map(Int::toLong).toLongArray())

internal fun copiedFloats(address: Long, shape: List<Int>): Tensor =
    Tensor("float32", shape, directCopy(viewOf(address, floatBytes(shape).toLong())))

private val Buffer.sizeBytes: Long get() = capacity().toLong() * if (this is IntBuffer) Int.SIZE_BYTES else 1

/** Lends a direct buffer, and copies any other. */
private fun Owner.addressOf(buffer: Buffer): Long {
    if (buffer is IntBuffer) {
        return own(Memory(buffer.sizeBytes)).apply { bytes.asIntBuffer().put(buffer.duplicate()) }.address
    }
    val whole = (buffer as ByteBuffer).duplicate().apply { clear() }
    if (!whole.isDirect || !whole.hasRemaining()) return own(Memory(whole.sizeBytes)).apply { bytes.put(whole) }.address
    try {
        whole.get(0) // Android keeps the address of a buffer that it has freed, and only a read tells.
    } catch (error: IllegalStateException) {
        throw InputException("The frame's memory has been freed. Close an image only after the model returns.", error)
    }
    own(AutoCloseable { whole.clear() }) // This use keeps the garbage collector off the buffer until then.
    return native.addressOf(whole)
}
