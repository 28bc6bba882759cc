package dev.edgekit.text

import dev.edgekit.ContextOverflowException
import dev.edgekit.bundle.Manifest
import dev.edgekit.engine.Engine
import dev.edgekit.engine.OWN_RUNTIME

/** A language model with its KV cache. It knows nothing of sampling. */
internal abstract class Decoder(manifest: Manifest, val capacity: Int) {
    protected val text = checkNotNull(manifest.text)

    var length = 0
        private set

    /** Fills [logits] with whole rows, for the last of [tokens]. After any exception, [length] is unchanged. */
    fun extend(tokens: Tokens, logits: FloatArray) {
        val rows = logits.size / text.vocabSize
        require(rows <= tokens.count) { "${tokens.count} inputs cannot give $rows rows of logits" }
        if (length + tokens.count > capacity) throw ContextOverflowException(length + tokens.count, capacity)
        compute(tokens, logits, rows)
        // Slots past the length are never read, so a failure above leaves the cache as it was.
        length += tokens.count
    }

    fun truncate(to: Int) {
        require(to in 0..length) { "cannot truncate $length tokens to $to" }
        length = to
    }

    protected abstract fun compute(tokens: Tokens, logits: FloatArray, rows: Int)
}

internal fun openDecoder(engine: Engine, manifest: Manifest, capacity: Int): Decoder =
    if (manifest.onlyPart("decode").runtime == OWN_RUNTIME) {
        ProgramDecoder(engine, manifest, capacity)
    } else {
        GraphDecoder(engine, manifest, capacity)
    }
