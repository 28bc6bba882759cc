package dev.edgekit.vision

import dev.edgekit.Provider
import dev.edgekit.Tensor
import dev.edgekit.bundle.Part
import dev.edgekit.engine.Engine

/** A part with this file has its graph once more, for a tile of any smaller height and width. */
private const val SMALL_GRAPH = "small.onnx"

/** The other providers need fixed shapes. */
internal fun hasSmallGraph(part: Part, provider: Provider) = SMALL_GRAPH in part.files && provider == Provider.Cpu

/** Returns what computes the part. An input that is not of its fixed shape goes to its small graph, if it has one. */
internal fun Engine.openWithSmallGraph(part: Part): (List<Tensor>) -> List<Tensor> {
    val whole = graphs.open(part)
    if (!hasSmallGraph(part, settings.provider)) return whole::compute
    val small = graphs.open(
        part.run { Part(name, runtime, minRuntimeVersion, processor, listOf(SMALL_GRAPH), inputs, outputs, settings) }
    )
    val fixed = part.inputs[0].sizes.map { it?.toInt() }
    return { inputs -> (if (inputs[0].shape == fixed) whole else small).compute(inputs) }
}
