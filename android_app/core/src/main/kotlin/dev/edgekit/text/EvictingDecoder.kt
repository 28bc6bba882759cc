package dev.edgekit.text

import dev.edgekit.ContextOverflowException
import dev.edgekit.KvPolicy

internal const val MIN_BUDGET = 16
internal const val MAX_TOKENS = 1 shl 20

/** When its decoder is full, it keeps the first entries, the latest, and the best in between, as Python's does. */
internal class EvictingDecoder(
    private val inner: ProgramDecoder,
    policy: KvPolicy,
    override val capacity: Int = MAX_TOKENS,
    /** A draft may go back a little past an eviction, with fewer tokens. */
    onlyGuesses: Boolean = false
) : Decoder {
    private val evictor = inner.evictor()
    private val sinks = maxOf(inner.capacity / 16, 4)
    private val scored = if (policy == KvPolicy.SCORED) 5 * inner.capacity / 16 else 0
    private val recent = inner.capacity - sinks - scored - inner.capacity / 8

    /** With fewer entries than an eviction leaves, a fresh sequence would not have had it yet. */
    private val fewestEntries = sinks + scored + if (onlyGuesses) recent / 2 else recent

    override var length = 0
        private set
    override val room get() = inner.room
    override val evicted get() = length - inner.length

    override fun extend(tokens: Tokens, logits: FloatArray, rows: Int) {
        if (length + tokens.count > capacity) throw ContextOverflowException(length + tokens.count, capacity)
        val before = length
        try {
            while (length - before < tokens.count) addWhatFits(tokens, length - before, logits, rows)
        } catch (error: Throwable) {
            truncate(minOf(before, length))
            throw error
        }
    }

    override fun resumesAt(to: Int) = if (evicted == 0 || to - evicted >= fewestEntries) to else 0

    /** What was evicted cannot come back, so going back past an eviction forgets everything. */
    override fun truncate(to: Int) {
        val staysWhole = resumesAt(to) > 0
        inner.truncate(if (staysWhole) to - evicted else 0)
        length = if (staysWhole) to else 0
    }

    private fun addWhatFits(tokens: Tokens, start: Int, logits: FloatArray, rows: Int) {
        if (room == 0) evict()
        val end = minOf(start + room, tokens.count)
        val width = inner.text.vocabSize
        val filled = maxOf(start - (tokens.count - rows), 0)
        val wanted = maxOf(end - (tokens.count - rows), 0) - filled
        val own = if (filled == 0) logits else FloatArray(wanted * width)
        inner.extend(tokens.slice(start, end), own, wanted)
        if (own !== logits) own.copyInto(logits, filled * width)
        length += end - start
    }

    private fun evict() {
        try {
            evictor(sinks, scored, recent)
        } catch (error: Throwable) {
            inner.truncate(0)
            length = 0
            throw error
        }
        inner.truncate(sinks + scored + recent)
    }
}
