package dev.edgekit.vision

import dev.edgekit.EdgekitException
import dev.edgekit.Provider
import dev.edgekit.Tensor
import dev.edgekit.bundle.Part
import dev.edgekit.bundle.Port
import dev.edgekit.engine.Engine
import dev.edgekit.requireBundle
import java.nio.ByteBuffer

/** A part with this file has its graph once more, for a tile of any smaller height and width. */
private const val SMALL_GRAPH = "small.onnx"

/** A model's graph on ONNX Runtime. [port] is its first input. */
internal class LentGraph(
    private val port: Port,
    val compute: (List<Tensor>) -> List<Tensor>,
    private val computeSmall: ((List<Tensor>) -> List<Tensor>)? = null
) {
    /** Computes an input that the library has made of a picture. Returns null if the graph takes no such shape. */
    fun answer(shape: List<Int>, floats: ByteBuffer): List<Tensor>? {
        val inputs = listOf(inputFor(port, Tensor("float32", shape, floats)))
        val fits = port.sizes.zip(shape).all { (fixed, size) -> fixed == null || fixed == size.toLong() }
        if (fits) return compute(inputs)
        return try {
            computeSmall?.invoke(inputs)
        } catch (_: EdgekitException) {
            null // A model with strides takes only some sizes.
        }
    }
}

/** The library gives a picture as floats, also for a port that takes its levels as bytes. */
internal fun inputFor(port: Port, floats: Tensor): Tensor {
    if (port.dtype == floats.type) return floats
    requireBundle(port.dtype == "uint8") { "The Kotlin runtime cannot give pictures as ${port.dtype}." }
    val levels = floats.toFloats()
    return Tensor(ByteArray(levels.size) { levels[it].toInt().toByte() }, *floats.shape.toIntArray())
}

/** Only the CPU provider gets the small graph, as the others need fixed shapes. */
internal fun Engine.openLentGraph(part: Part): LentGraph {
    val whole = graphs.open(part)
    if (SMALL_GRAPH !in part.files ||
        settings.provider != Provider.Cpu
    ) {
        return LentGraph(part.inputs[0], whole::compute)
    }
    val small = graphs.open(
        part.run { Part(name, runtime, minRuntimeVersion, processor, listOf(SMALL_GRAPH), inputs, outputs, settings) }
    )
    return LentGraph(part.inputs[0], whole::compute, small::compute)
}
