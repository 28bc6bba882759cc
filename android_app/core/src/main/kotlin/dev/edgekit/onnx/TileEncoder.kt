package dev.edgekit.onnx

import dev.edgekit.Tensor
import dev.edgekit.binding.Call
import dev.edgekit.binding.LentRuntime
import dev.edgekit.bundle.Part
import dev.edgekit.engine.Engine
import dev.edgekit.engine.byteCount
import dev.edgekit.requireBundle

/** The vision encoder and the connector on ONNX Runtime: a tile in, embeddings for the decoder out. */
internal class TileEncoder(engine: Engine, private val part: Part) : LentRuntime {
    private val graph = engine.graphs.open(part)
    private val shape = part.inputs[0].fixedShape()

    override fun compute(call: Call) {
        val pixels = checkNotNull(call.floats)
        requireBundle(byteCount("float32", *shape) == pixels.capacity()) {
            "Part ${part.name} does not take what the bundle's preprocessing gives."
        }
        val values = graph.compute(listOf(Tensor("float32", shape.map(Long::toInt), pixels)))[0].toFloats()
        val output = call.output.asFloatBuffer()
        requireBundle(values.size == output.capacity()) { "The encoder does not give ${call.rows} embeddings." }
        output.put(values)
    }
}
