package dev.edgekit.text

import kotlin.math.exp
import kotlin.math.roundToInt

private const val SEARCHED_TOKENS = 8192
private const val LONGEST_MATCH = 12

/** Guesses of one drafter with equal priors are alike, and their real odds are learnt together. */
internal class Guess(val token: Int, val prior: Double)

/** It makes cheap guesses at the next tokens. */
internal interface Drafter {
    /** Whether a guess takes time that counts. */
    val isCostly: Boolean

    /** Each guess follows the earlier ones, and is computed only when it is asked for. */
    fun guesses(ids: List<Int>): Sequence<Guess>

    fun forget() = Unit
}

/** Guesses what followed the last time that the sequence ended in the same way. */
internal object PromptLookup : Drafter {
    override val isCostly = false

    override fun guesses(ids: List<Int>) = sequence {
        val text = ids.takeLast(SEARCHED_TOKENS).toMutableList()
        var matched = 0
        var follows = 0
        for (end in text.size - 1 downTo 1) {
            val most = minOf(LONGEST_MATCH, end)
            var length = 0
            while (length < most && text[end - 1 - length] == text[text.size - 1 - length]) length++
            if (length > matched) {
                matched = length
                follows = end
            }
        }
        while (matched > 0) {
            yield(Guess(text[follows], matched / (matched + 2.0)))
            text += text[follows++]
            matched = minOf(matched + 1, LONGEST_MATCH)
        }
    }
}

/** Guesses a smaller model's likeliest tokens. Two heads may be padded differently, and [shared] is the smaller. */
internal class DraftModel(decoder: Decoder, vocabSize: Int, private val shared: Int) : Drafter {
    override val isCostly = true
    private val cache = PrefixCache(decoder)
    private val logits = FloatArray(vocabSize)

    override fun guesses(ids: List<Int>) = sequence {
        val keys = ids.mapTo(ArrayList()) { minOf(it, shared - 1).toLong() }
        while (true) {
            cache.compute(keys, logits)
            var best = 0
            for (id in 0 until shared) if (logits[id] > logits[best]) best = id
            if (!logits[best].isFinite()) break
            var total = 0.0
            // Those far below the best add nothing that the rounding keeps.
            for (id in 0 until shared) if (logits[id] > logits[best] - 12) total += exp(logits[id] - logits[best])
            yield(Guess(best, 0.3 + 0.065 * (10 / total).roundToInt()))
            keys += best.toLong()
        }
    }

    override fun forget() = cache.clear()
}
