package dev.edgekit.onnx

import ai.onnxruntime.OnnxTensor
import dev.edgekit.ModelBundle
import dev.edgekit.binding.Call
import dev.edgekit.binding.LentRuntime
import dev.edgekit.binding.memory
import dev.edgekit.bundle.Port
import dev.edgekit.bundle.Rope
import dev.edgekit.engine.Engine
import dev.edgekit.engine.Owner
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.requireBundle
import kotlin.math.cos
import kotlin.math.sin

/** Tensors by role and index. */
internal typealias Roles = Map<Pair<String, Int>, OnnxTensor>

internal fun Roles.named(ports: List<Port>): Map<String, OnnxTensor> =
    ports.mapNotNull { port -> get(port.role to port.index)?.let { port.name to it } }.toMap()

/** A decoder on ONNX Runtime, whose graphs all update one KV cache in place. [lender] owns what the library sees. */
internal class GraphDecoder(engine: Engine, lender: Owner, bundle: ModelBundle, private val slots: Int) : LentRuntime {
    private val text = checkNotNull(bundle.manifest.text)
    private val part = bundle.manifest.onlyPart("decode")
    private val graph = engine.graphs.open(part, bundle.folder)
    private val cacheShapes = cacheShapes()
    override val caches = cacheShapes.map { lender.memory(byteCount("float32", *it), 1) }
    override val states = text.recurrentStates.map { lender.memory(byteCount("float32", *it.toLongArray()), 1) }
    private val lasting = lastingTensors(engine)
    val split = bundle.manifest.plans["prefill"]?.takeIf { it.size > 1 }
        ?.let { SplitPrefill(engine, bundle, it, lasting) }

    /** The lanes of a split prefill overlap the chunks of a prompt, so they take all of it in one call. */
    override val chunk = if (split == null) text.chunk else slots

    // Decode fills the same tensors again for each token.
    private val rowBytes = byteCount("float32", text.vocabSize.toLong())
    private val oneRow = direct(rowBytes)
    private val oneToken = Chunk(engine, text, takesIds = true, count = 1, rows = 1, oneRow, logitsOffset = 0)
    private val oneInputs = (lasting + oneToken.tensors).named(part.inputs)
    private val oneOutputs = (lasting + oneToken.tensors).named(part.outputs)

    init {
        val written = lasting.keys.filterNot { it.first.startsWith("rope_") } + ("logits" to 0)
        val read = lasting.keys + oneToken.tensors.keys - ("logits" to 0)
        val missing = read - part.inputs.map { it.role to it.index }.toSet() +
            (written - part.outputs.map { it.role to it.index }.toSet())
        requireBundle(missing.isEmpty()) { "Part ${part.name} has no port for ${missing.first()}." }
    }

    override fun compute(call: Call) {
        if (call.ids == null || call.tokens > 1) return computeChunks(call)
        oneToken.fill(call, 0)
        graph.run(oneInputs, oneOutputs)
        if (call.rows > 0) call.output.put(oneRow.duplicate())
    }

    private fun computeChunks(call: Call) = Owner().use { owner ->
        val firstWanted = call.tokens - call.rows
        val logits = if (call.rows > 0) call.output else oneRow
        val chunks = (0 until call.tokens step text.chunk).map { start ->
            val end = minOf(start + text.chunk, call.tokens)
            val (before, after) = listOf(start, end).map { maxOf(it - firstWanted, 0) }
            Chunk(owner, text, call.ids != null, end - start, after - before, logits, before * rowBytes)
                .apply { fill(call, start) }
        }
        if (split != null && call.tokens > 1) split.run(chunks) else chunks.forEach(::runWhole)
    }

    private fun runWhole(chunk: Chunk) {
        val tensors = lasting + chunk.tensors
        graph.run(tensors.named(part.inputs), tensors.named(part.outputs))
    }

    /** Each layer's keys, and then its values. */
    private fun cacheShapes(): List<LongArray> = with(text.kvCache) {
        requireBundle(dtype == "float32") { "A cache of $dtype needs a bundle for the cpu target." }
        requireBundle(layers <= part.inputs.size) { "Part ${part.name} has no ports for $layers layers." }
        List(2 * layers) { shapeOf(it / 2).run { longArrayOf(1, heads.toLong(), slots.toLong(), headDim.toLong()) } }
    }

    private fun lastingTensors(owner: Owner): Roles = buildMap {
        for ((index, rope) in text.ropes.withIndex()) {
            put("rope_cos" to index, owner.own(ropeTable(rope, ::cos)))
            put("rope_sin" to index, owner.own(ropeTable(rope, ::sin)))
        }
        for ((index, shape) in text.recurrentStates.withIndex()) {
            put("state" to index, owner.own(states[index].bytes.tensor("float32", *shape.toLongArray())))
        }
        for ((index, shape) in cacheShapes.withIndex()) {
            val role = if (index % 2 == 0) "keys" else "values"
            put(role to index / 2, owner.own(caches[index].bytes.tensor("float32", *shape)))
        }
    }

    private fun ropeTable(rope: Rope, wave: (Double) -> Double): OnnxTensor {
        val frequencies = rope.frequenciesFor(slots)
        val shape = longArrayOf(slots.toLong(), frequencies.size.toLong())
        val table = direct(byteCount("float32", *shape))
        for (position in 0 until slots) {
            for (frequency in frequencies) table.putFloat((rope.scale * wave(position * frequency)).toFloat())
        }
        return table.tensor("float32", *shape)
    }
}
