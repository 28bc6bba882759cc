package dev.edgekit.tokenizer

import dev.edgekit.bundle.MAX_VOCAB
import java.util.PriorityQueue

private const val BITS = 21 // Of an id or a rank, so that three fit in a Long.
private const val GONE = -1

/** Byte-pair encoding of one word. */
internal class Bpe(definition: ModelDefinition) : WordModel {
    override val vocab = definition.vocab
    private val unknown = definition.unkToken?.let(::idOf)
    private val fuseUnknown = definition.fuseUnk
    private val ignoreMerges = definition.ignoreMerges
    private val byteIds = List(256) { if (definition.byteFallback) vocab["<0x%02X>".format(it)] else null }

    /** Left id, right id and rank, sorted. */
    private val pairs = LongArray(definition.merges.size)
    private val mergedIds = IntArray(pairs.size)

    init {
        if ((definition.dropout ?: 0.0) > 0) unsupported("dropout")
        if (definition.continuingSubwordPrefix.orEmpty() + definition.endOfWordSuffix.orEmpty() != "") {
            unsupported("marks on parts of words")
        }
        require(pairs.size < MAX_VOCAB && vocab.values.all { it in 0..MAX_VOCAB }) { "it is too large" }
        for ((rank, merge) in definition.merges.withIndex()) {
            pairs[rank] = key(idOf(merge.joined.take(merge.cut)), idOf(merge.joined.drop(merge.cut))) + rank
            mergedIds[rank] = idOf(merge.joined)
        }
        pairs.sort()
    }

    override fun encode(word: String): List<Int> {
        if (ignoreMerges) vocab[word]?.let { return listOf(it) }
        val ids = symbols(word)
        val next = IntArray(ids.size) { it + 1 }
        val previous = IntArray(ids.size) { it - 1 }
        val queue = PriorityQueue<Long>() // The lowest rank, and of those the leftmost.

        fun rankAt(at: Int) = if (at < 0 || ids[at] == GONE ||
            next[at] == ids.size
        ) {
            null
        } else {
            rank(ids[at], ids[next[at]])
        }

        fun offer(at: Int) {
            rankAt(at)?.let { queue += (it.toLong() shl Int.SIZE_BITS) + at }
        }

        ids.indices.forEach(::offer)
        for (entry in generateSequence(queue::poll)) {
            val at = entry.toInt()
            val rank = (entry shr Int.SIZE_BITS).toInt()
            if (rankAt(at) != rank) continue // A neighbour has changed since.
            ids[at] = mergedIds[rank]
            ids[next[at]] = GONE
            next[at] = next[next[at]]
            if (next[at] < ids.size) previous[next[at]] = at
            offer(previous[at])
            offer(at)
        }
        return ids.filter { it != GONE }
    }

    /** With no unknown token, a character outside the vocabulary is dropped, as `tokenizers` does. */
    private fun symbols(word: String): IntArray {
        val ids = ArrayList<Int>(word.length)
        var wasUnknown = false
        for (point in word.codePoints()) {
            val character = String(Character.toChars(point))
            val known = vocab[character]?.let(::listOf) ?: asBytes(character)
            if (known != null) ids += known
            if (known == null && unknown != null && !(fuseUnknown && wasUnknown)) ids += unknown
            wasUnknown = known == null
        }
        return ids.toIntArray()
    }

    private fun asBytes(character: String): List<Int>? =
        character.toByteArray().map { byteIds[it.toInt() and 0xFF] ?: return null }

    /** Of a pair that is listed twice, the later counts. */
    private fun rank(left: Int, right: Int): Int? {
        val key = key(left, right)
        val below = -pairs.binarySearch(key + MAX_VOCAB) - 2
        return if (below >= 0 && pairs[below] >= key) (pairs[below] - key).toInt() else null
    }

    private fun key(left: Int, right: Int) = (left.toLong() shl 2 * BITS) + (right.toLong() shl BITS)

    private fun idOf(token: String) = requireNotNull(vocab[token]) { "'$token' is not in its vocabulary" }
}
