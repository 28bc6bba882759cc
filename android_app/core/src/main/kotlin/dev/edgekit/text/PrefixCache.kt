package dev.edgekit.text

import dev.edgekit.InputException
import dev.edgekit.Picture
import java.nio.ByteBuffer

/** A sequence for the decoder. A key is a token id, or a negative number that all positions of one tile share. */
internal class Prompt(val ids: IntArray, val keys: LongArray, val tiles: Map<Long, Picture>, val isChat: Boolean) {
    constructor(ids: IntArray, isChat: Boolean = false) :
        this(ids, LongArray(ids.size) { ids[it].toLong() }, emptyMap(), isChat)
}

/** Remembers what is in a decoder's cache, and computes only the rest of a sequence. */
internal class PrefixCache(val decoder: Decoder, val encoder: TileEncoder? = null) {
    private val cached = ArrayList<Long>()

    /** How many tokens of the sequence were its prompt. */
    var promptLength = 0

    /** Fills [logits] for the last [rows] of [keys], and returns how many tokens it did not compute. */
    fun compute(keys: List<Long>, logits: FloatArray, rows: Int = 1, tiles: Map<Long, Picture> = emptyMap()): Int {
        decoder.truncate(decoder.resumesAt(minOf(sharedLength(keys), keys.size - rows)))
        val reused = decoder.length
        cached.subList(reused, cached.size).clear()
        while (cached.size < keys.size) {
            val start = cached.size
            val kind = minOf(keys[start], 0)
            val end = (start until keys.size).firstOrNull { minOf(keys[it], 0) != kind } ?: keys.size
            val tokens = when (val tile = tiles[kind]) {
                null -> Tokens.Ids(IntArray(end - start) { keys[start + it].toInt() })
                else -> checkNotNull(encoder).encode(tile, end - start)
            }
            decoder.extend(tokens, logits, if (end == keys.size) rows else 0)
            cached += keys.subList(start, end)
        }
        return reused
    }

    /** How many tokens could follow [keys] and be taken back. It is below 0 in prefill. */
    fun roomAfter(keys: List<Long>): Int =
        if (sharedLength(keys) >= keys.size - 1) decoder.room + decoder.length - keys.size else -1

    /** The sequence that the decoder holds. */
    val keys: List<Long> get() = cached.take(decoder.length)

    /** The decoder, if what it holds can be copied. */
    val saver: PlainDecoder
        get() = (decoder as? PlainDecoder)?.takeIf { it.savedBytes(1) > 0 }
            ?: throw InputException("A state needs a bundle for the cpu target, loaded without kvBudget.")

    fun restore(ids: IntArray, bytes: ByteBuffer, snapshots: Map<Int, ByteArray>) {
        saver.restore(ids, bytes, snapshots)
        promptLength = (snapshots.keys.minOrNull() ?: 0) + 1
        cached.clear()
        ids.mapTo(cached, Int::toLong)
    }

    fun clear() = decoder.truncate(0)

    private fun sharedLength(keys: List<Long>): Int {
        val most = minOf(keys.size, cached.size, decoder.length)
        var shared = 0
        while (shared < most && cached[shared] == keys[shared]) shared++
        return shared
    }
}
