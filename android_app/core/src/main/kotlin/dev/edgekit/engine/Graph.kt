package dev.edgekit.engine

import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtException
import ai.onnxruntime.OrtSession
import dev.edgekit.EdgekitException
import dev.edgekit.bundle.Part
import dev.edgekit.requireBundle
import java.nio.ByteBuffer

internal class Graph(private val engine: Engine, private val session: OrtSession, val part: Part) {
    private val unsignedInputs = part.inputs.filter { it.dtype == "uint16" }.map { it.name }
    private val unsignedOutputs = part.outputs.filter { it.dtype == "uint16" }.mapTo(HashSet()) { it.name }

    /** Computes from [inputs] into [outputs], in place. Only uint16 is copied, as Java cannot lend it. */
    fun run(inputs: Map<String, OnnxTensor>, outputs: Map<String, OnnxTensor>): Unit = running { owner ->
        val cast = unsignedInputs.associateWith { Operator.toUnsigned.run(owner, inputs.getValue(it)) }
        val results = owner.own(
            session.run(inputs + cast, unsignedOutputs, outputs - unsignedOutputs, engine.runOptions)
        )
        for (name in unsignedOutputs) {
            val place = outputs.getValue(name).bufferRef.get() as ByteBuffer
            place.put((results[name].get() as OnnxTensor).byteBuffer)
        }
    }

    /** For a part of one input with a fixed shape: all its outputs, flat. */
    fun compute(input: ByteBuffer): List<FloatArray> = running { owner ->
        val port = part.inputs[0]
        requireBundle(byteCount(port.dtype, *port.fixedShape()) == input.capacity()) {
            "Part ${part.name} does not take what the bundle's preprocessing gives."
        }
        val tensor = owner.own(input.tensor(port.dtype, *port.fixedShape()))
        val results = owner.own(session.run(mapOf(port.name to tensor), engine.runOptions))
        part.outputs.map { floats(results[it.name].orElse(null) as? OnnxTensor, it.name) }
    }

    private fun floats(tensor: OnnxTensor?, name: String): FloatArray {
        val values = tensor?.floatBuffer
        requireBundle(values != null) { "The output $name is not made of floats, as the Kotlin runtime needs." }
        return FloatArray(values!!.remaining()).also { values.get(it) }
    }

    private inline fun <T> running(work: (Owner) -> T): T = try {
        if (engine.stopped) throw Stopped()
        Owner().use(work)
    } catch (error: OrtException) {
        throw if (engine.stopped) Stopped() else EdgekitException("Part ${part.name} failed: ${error.message}", error)
    }
}
