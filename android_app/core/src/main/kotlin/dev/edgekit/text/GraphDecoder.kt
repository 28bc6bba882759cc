package dev.edgekit.text

import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtException
import dev.edgekit.InputException
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.Port
import dev.edgekit.bundle.Rope
import dev.edgekit.engine.Engine
import dev.edgekit.engine.Operator
import dev.edgekit.engine.Owner
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.engine.tensor
import dev.edgekit.requireBundle
import kotlin.math.cos
import kotlin.math.sin

/** Tensors by role and index. */
internal typealias Roles = Map<Pair<String, Int>, OnnxTensor>

internal fun Roles.named(ports: List<Port>): Map<String, OnnxTensor> =
    ports.mapNotNull { port -> get(port.role to port.index)?.let { port.name to it } }.toMap()

/** A decoder on ONNX Runtime, whose graphs all update one KV cache in place. */
internal class GraphDecoder(engine: Engine, manifest: Manifest, capacity: Int) : PlainDecoder(manifest, capacity) {
    private val part = manifest.onlyPart("decode")
    private val graph = engine.open(part)
    private val states = text.recurrentStates.map { direct(byteCount("float32", *it.toLongArray())) }
    private val lasting: Roles = try {
        lastingTensors(engine)
    } catch (error: OrtException) {
        throw InputException("A context of $capacity tokens does not fit in memory. Choose a smaller one.", error)
    }
    val split = manifest.plans["prefill"]?.takeIf { it.size > 1 }?.let { SplitPrefill(engine, manifest, it, lasting) }

    // Decode fills the same tensors again for each token.
    private val rowBytes = byteCount("float32", text.vocabSize.toLong())
    private val oneRow = direct(rowBytes)
    private val oneToken = Chunk(engine, text, Tokens.Ids(IntArray(1)), 1, 1, oneRow, 0)
    private val oneInputs = (lasting + oneToken.tensors).named(part.inputs)
    private val oneOutputs = (lasting + oneToken.tensors).named(part.outputs)

    init {
        val written = lasting.keys.filterNot { it.first.startsWith("rope_") } + ("logits" to 0)
        val read = lasting.keys + oneToken.tensors.keys - ("logits" to 0)
        val missing = read - part.inputs.map { it.role to it.index }.toSet() +
            (written - part.outputs.map { it.role to it.index }.toSet())
        requireBundle(missing.isEmpty()) { "Part ${part.name} has no port for ${missing.first()}." }
    }

    override fun states() = states

    override fun compute(tokens: Tokens, logits: FloatArray, rows: Int) {
        val result = if (rows <= 1) oneRow else direct(byteCount("float32", rows.toLong(), text.vocabSize.toLong()))
        if (tokens is Tokens.Ids && tokens.count == 1) {
            oneToken.fill(tokens, 0, length)
            graph.run(oneInputs, oneOutputs)
        } else {
            Owner().use { owner ->
                val firstWanted = tokens.count - rows
                val chunks = (0 until tokens.count step text.chunk).map { start ->
                    val end = minOf(start + text.chunk, tokens.count)
                    val (before, after) = listOf(start, end).map { maxOf(it - firstWanted, 0) }
                    Chunk(owner, text, tokens, end - start, after - before, result, before * rowBytes)
                        .apply { fill(tokens, start, length + start) }
                }
                if (split != null && tokens.count > 1) split.run(chunks) else chunks.forEach(::runWhole)
            }
        }
        result.asFloatBuffer().get(logits, 0, rows * text.vocabSize)
    }

    private fun runWhole(chunk: Chunk) {
        val tensors = lasting + chunk.tensors
        graph.run(tensors.named(part.inputs), tensors.named(part.outputs))
    }

    private fun lastingTensors(owner: Owner): Roles = buildMap {
        val kv = text.kvCache
        requireBundle(kv.dtype == "float32") { "A cache of ${kv.dtype} needs a bundle for the cpu target." }
        requireBundle(kv.layers <= part.inputs.size) { "Part ${part.name} has no ports for ${kv.layers} layers." }
        for ((index, rope) in text.ropes.withIndex()) {
            put("rope_cos" to index, owner.own(ropeTable(rope, ::cos)))
            put("rope_sin" to index, owner.own(ropeTable(rope, ::sin)))
        }
        for ((index, shape) in text.recurrentStates.withIndex()) {
            put("state" to index, owner.own(states[index].tensor("float32", *shape.toLongArray())))
        }
        for (layer in 0 until kv.layers) {
            val shape = kv.shapeOf(layer).run { longArrayOf(1, heads.toLong(), capacity.toLong(), headDim.toLong()) }
            for (role in listOf("keys", "values")) put(role to layer, Operator.zeros(owner, *shape))
        }
    }

    private fun ropeTable(rope: Rope, wave: (Double) -> Double): OnnxTensor {
        val frequencies = rope.frequenciesFor(capacity)
        val shape = longArrayOf(capacity.toLong(), frequencies.size.toLong())
        val table = direct(byteCount("float32", *shape))
        for (position in 0 until capacity) {
            for (frequency in frequencies) table.putFloat((rope.scale * wave(position * frequency)).toFloat())
        }
        return table.tensor("float32", *shape)
    }
}
