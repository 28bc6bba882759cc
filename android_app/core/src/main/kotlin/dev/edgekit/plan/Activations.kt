package dev.edgekit.plan

import ai.onnxruntime.OnnxTensor
import dev.edgekit.BundleException
import dev.edgekit.bundle.Part
import dev.edgekit.bundle.Port
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.onnx.tensor
import dev.edgekit.requireBundle
import java.nio.ByteBuffer

internal const val ACTIVATION = "activation"

/**
 * The buffers that pass between steps. Each is `[1, chunk, width]`, and is used again once its last reader is done.
 *
 * A part with a dynamic shape sees only the chunk's real tokens. A static one also computes on whatever the other
 * rows hold, and nothing reads those results.
 */
internal class Activations(parts: List<Part>, private val chunkSize: Int) {
    private class Live(val buffer: ByteBuffer, var readers: Int)

    private val readers = parts.flatMap {
        it.inputs
    }.filter { it.role == ACTIVATION }.groupingBy { it.index }.eachCount()
    private val live = HashMap<Pair<Int, Int>, Live>()
    private val free = HashMap<Int, ArrayDeque<ByteBuffer>>()

    @Synchronized
    fun create(chunk: Int, port: Port) {
        val bytes = bytesOf(port)
        live[chunk to port.index] = Live(free[bytes]?.removeLastOrNull() ?: direct(bytes), readers[port.index] ?: 0)
    }

    @Synchronized
    fun view(chunk: Int, port: Port, tokens: Int): OnnxTensor {
        val buffer = live.getValue(chunk to port.index).buffer
        requireBundle(buffer.capacity() == bytesOf(port)) { "The ports of activation ${port.index} differ in size." }
        return buffer.tensor(port.dtype, 1, (if (port.sizes[1] == null) tokens else chunkSize).toLong(), widthOf(port))
    }

    @Synchronized
    fun release(chunk: Int, port: Port) {
        val key = chunk to port.index
        if (--live.getValue(key).readers == 0) recycle(checkNotNull(live.remove(key)))
    }

    @Synchronized
    fun clear() {
        live.values.forEach(::recycle)
        live.clear()
    }

    private fun recycle(done: Live) {
        free.getOrPut(done.buffer.capacity(), ::ArrayDeque).add(done.buffer)
    }

    private fun widthOf(port: Port) = port.sizes.getOrNull(2) ?: throw BundleException("${port.name} has no width.")

    private fun bytesOf(port: Port) = byteCount(port.dtype, chunkSize.toLong(), widthOf(port))
}
