package dev.edgekit.text

import dev.edgekit.bundle.Manifest
import dev.edgekit.engine.Engine
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import java.nio.Buffer

/** A decoder on edgekit's own CPU engine. Its logits have the same bits as Python's. */
internal class ProgramDecoder(engine: Engine, manifest: Manifest, capacity: Int) : Decoder(manifest, capacity) {
    private val program = engine.openProgram(manifest.onlyPart("decode"), capacity)
    val kernels = program.kernels

    // Decode fills the same buffers again for each token.
    private val oneId = ids(1)
    private val oneRow = floats(1, text.vocabSize)

    override fun compute(tokens: Tokens, logits: FloatArray, rows: Int) {
        val firstWanted = tokens.count - rows
        for (start in 0 until tokens.count step text.chunk) {
            val end = minOf(start + text.chunk, tokens.count)
            val (before, after) = listOf(start, end).map { maxOf(it - firstWanted, 0) }
            val wanted = after - before
            val output = if (wanted > 1) floats(wanted, text.vocabSize) else oneRow.takeIf { wanted == 1 }
            program.run(input(tokens, start, end - start), output, end - start, wanted, length + start)
            output?.duplicate()?.get(logits, before * text.vocabSize, output.capacity())
        }
    }

    private fun input(tokens: Tokens, start: Int, count: Int): Buffer = when (tokens) {
        is Tokens.Ids -> (if (count == 1) oneId.duplicate() else ids(count)).put(tokens.ids, start, count)
        is Tokens.Embeddings -> text.hiddenSize.let { floats(count, it).put(tokens.values, start * it, count * it) }
    }

    private fun ids(count: Int) = direct(count * Int.SIZE_BYTES).asIntBuffer()

    private fun floats(rows: Int, width: Int) =
        direct(byteCount("float32", rows.toLong(), width.toLong())).asFloatBuffer()
}
