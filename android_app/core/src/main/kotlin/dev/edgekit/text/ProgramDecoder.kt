package dev.edgekit.text

import dev.edgekit.ModelBundle
import dev.edgekit.engine.Engine
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.FloatBuffer

/** A decoder on edgekit's own CPU engine. Its logits have the same bits as Python's. */
internal class ProgramDecoder(engine: Engine, bundle: ModelBundle, capacity: Int) :
    PlainDecoder(bundle.manifest, capacity) {
    private val program = engine.openProgram(bundle.manifest.onlyPart("decode"), capacity, bundle.folder)
    val kernels = program.kernels

    // Decode fills the same buffers again for each token. The rows grow to what a step of guesses needs.
    private val fewIds = ids(MOST_GUESSES + 1)
    private var fewRows = floats(1, text.vocabSize)

    /** Returns the way to move the first, the most distinctive and the latest entries of a full cache to its front. */
    fun evictor(): (sinks: Int, scored: Int, recent: Int) -> Unit {
        program.keepAll()
        val ropes = text.ropesOfLayers().map { rope ->
            rope?.frequenciesFor(capacity)?.toDoubleArray()?.takeIf { it.isNotEmpty() }
                ?.let { direct(it.size * Double.SIZE_BYTES).asDoubleBuffer().put(it) }
        }
        return { sinks, scored, recent -> program.evict(ropes, sinks, scored, recent) }
    }

    override fun states() = listOf(program.state())

    override fun resumesAt(to: Int) = if (to >= program.earliestSlot()) to else 0

    override fun savedBytes(tokens: Int) = program.savedBytes(tokens)

    override fun save(bytes: ByteBuffer) = program.save(length, bytes)

    override fun load(ids: IntArray, bytes: ByteBuffer, earlier: Map<Int, ByteArray>) = program.restore(ids.size, bytes)

    override fun compute(tokens: Tokens, logits: FloatArray, rows: Int) {
        val firstWanted = tokens.count - rows
        for (start in 0 until tokens.count step text.chunk) {
            val end = minOf(start + text.chunk, tokens.count)
            val before = maxOf(start - firstWanted, 0)
            val wanted = maxOf(end - firstWanted, 0) - before
            val output = if (wanted > 0) output(wanted) else null
            program.run(input(tokens, start, end - start), output, end - start, wanted, length + start)
            output?.get(logits, before * text.vocabSize, output.capacity())
        }
    }

    private fun input(tokens: Tokens, start: Int, count: Int): Buffer = when (tokens) {
        is Tokens.Ids -> {
            val buffer = if (count > fewIds.capacity()) ids(count) else fewIds.apply { limit(count) }.slice()
            buffer.put(tokens.ids, start, count)
        }

        is Tokens.Embeddings -> text.hiddenSize.let { floats(count, it).put(tokens.values, start * it, count * it) }
    }

    private fun output(rows: Int): FloatBuffer {
        if (rows > MOST_GUESSES + 1) return floats(rows, text.vocabSize)
        if (rows * text.vocabSize > fewRows.capacity()) fewRows = floats(MOST_GUESSES + 1, text.vocabSize)
        return fewRows.apply { limit(rows * text.vocabSize) }.slice()
    }

    private fun ids(count: Int) = direct(count * Int.SIZE_BYTES).asIntBuffer()

    private fun floats(rows: Int, width: Int) =
        direct(byteCount("float32", rows.toLong(), width.toLong())).asFloatBuffer()
}
