package dev.edgekit.text

import dev.edgekit.Picture

/** A sequence for the decoder. A key is a token id, or a negative number that all positions of one tile share. */
internal class Prompt(val ids: IntArray, val keys: LongArray, val tiles: Map<Long, Picture>, val isChat: Boolean) {
    constructor(ids: IntArray, isChat: Boolean = false) :
        this(ids, LongArray(ids.size) { ids[it].toLong() }, emptyMap(), isChat)
}

/** Remembers what is in a decoder's cache, and computes only the rest of a prompt. */
internal class PrefixCache(val decoder: Decoder, val encoder: TileEncoder?) {
    private val cached = LongArray(decoder.capacity)

    /** Fills [logits] for the end of the prompt, and returns how many of its tokens were reused. */
    fun prefill(prompt: Prompt, logits: FloatArray, rows: Int = 1): Int {
        val keys = prompt.keys
        val most = minOf(keys.size - rows, decoder.length)
        val kept = (0 until most).firstOrNull { cached[it] != keys[it] } ?: most
        decoder.truncate(kept)
        while (decoder.length < keys.size) {
            val start = decoder.length
            val kind = minOf(keys[start], 0)
            val end = (start until keys.size).firstOrNull { minOf(keys[it], 0) != kind } ?: keys.size
            val tokens = when (val tile = prompt.tiles[kind]) {
                null -> Tokens.Ids(prompt.ids.copyOfRange(start, end))
                else -> checkNotNull(encoder).encode(tile, end - start)
            }
            keys.copyInto(cached, start, start, end)
            decoder.extend(tokens, if (end == keys.size) logits else FloatArray(0))
        }
        return kept
    }

    fun append(token: Int, logits: FloatArray) {
        decoder.extend(Tokens.Ids(intArrayOf(token)), logits)
        cached[decoder.length - 1] = token.toLong()
    }

    fun clear() = decoder.truncate(0)
}
