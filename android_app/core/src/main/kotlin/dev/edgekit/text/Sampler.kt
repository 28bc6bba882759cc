package dev.edgekit.text

import dev.edgekit.EdgekitException
import dev.edgekit.GenerateOptions
import dev.edgekit.bundle.Sampling
import dev.edgekit.requireInput
import java.util.PriorityQueue
import kotlin.math.exp
import kotlin.random.Random

/** From logits to the next token, in the order of transformers: bias, penalties, temperature, top-k, top-p, min-p. */
internal class Sampler(
    options: GenerateOptions,
    recommended: Sampling = Sampling(),
    /** Presence and frequency count only the tokens after these. */
    private val promptLength: Int = 0
) {
    private val defaults = if (options.temperature == 0.0) Sampling() else recommended
    private val temperature = options.temperature ?: defaults.temperature
    private val topK = options.topK ?: defaults.topK
    private val topP = options.topP ?: defaults.topP
    private val minP = options.minP ?: defaults.minP
    private val penalty = (options.repetitionPenalty ?: defaults.repetitionPenalty).toFloat()
    private val presence = options.presencePenalty ?: defaults.presencePenalty
    private val frequency = options.frequencyPenalty ?: defaults.frequencyPenalty
    private val biases = recommended.logitBias
    private val random = options.seed?.let(::Random) ?: Random

    init {
        requireInput(temperature >= 0 && temperature.isFinite()) { "temperature must be 0 or more, not $temperature." }
        requireInput(topK >= 0) { "topK must be 0 or more, not $topK." }
        requireInput(topP > 0 && topP <= 1) { "topP must be above 0 and at most 1, not $topP." }
        requireInput(minP in 0.0..1.0) { "minP must be from 0 to 1, not $minP." }
        requireInput(penalty in 1e-6f..1e6f) { "repetitionPenalty must be from 1e-6 to 1e6, not $penalty." }
        requireInput(presence in -2.0..2.0) { "presencePenalty must be from -2 to 2, not $presence." }
        requireInput(frequency in -2.0..2.0) { "frequencyPenalty must be from -2 to 2, not $frequency." }
    }

    /** It may change [logits]. */
    fun pick(logits: FloatArray, seen: Collection<Int>): Int {
        val (ids, weights) = weigh(logits, seen)
        var left = random.nextDouble() * weights.sum()
        for (index in ids.indices) {
            left -= weights[index]
            if (left < 0) return ids[index]
        }
        return ids.last()
    }

    /** The ids that may come next, and their odds against the best. */
    fun weigh(logits: FloatArray, seen: Collection<Int>): Pair<IntArray, DoubleArray> {
        penalise(logits, seen)
        val best = argmax(logits)
        if (temperature == 0.0) return intArrayOf(best) to doubleArrayOf(1.0)

        fun weight(id: Int) = exp((logits[id] - logits[best]) / temperature)

        var ids = if (topK > 0) largest(logits) else IntArray(logits.size) { it }
        if (topP < 1) {
            val total = ids.sumOf(::weight)
            // Tokens below this weigh less than the tail even all together, so they need no sorting.
            val floor = (1 - topP) * total / ids.size
            var mass = 0.0
            ids = ids.filter { weight(it) >= floor }
                .sortedByDescending { logits[it] }
                .takeWhile { id -> (mass < topP * total).also { mass += weight(id) } }
                .toIntArray()
        }
        if (minP > 0) ids = ids.filter { weight(it) >= minP }.toIntArray()
        return ids to DoubleArray(ids.size) { weight(ids[it]) }
    }

    private fun penalise(logits: FloatArray, seen: Collection<Int>) {
        for ((id, bias) in biases) logits[id] += bias
        if (penalty != 1f) {
            for (id in seen.toSet()) logits[id] = if (logits[id] > 0) logits[id] / penalty else logits[id] * penalty
        }
        if (presence != 0.0 || frequency != 0.0) {
            val counts = seen.drop(promptLength).groupingBy { it }.eachCount()
            for ((id, count) in counts) logits[id] -= (presence + frequency * count).toFloat()
        }
    }

    private fun largest(logits: FloatArray): IntArray {
        val top = PriorityQueue<Int>(compareBy { logits[it] })
        for (id in logits.indices) {
            if (top.size == topK && logits[id] > logits[top.element()]) top.remove()
            if (top.size < topK) top += id
        }
        return top.toIntArray()
    }
}

internal fun argmax(logits: FloatArray): Int {
    var best = 0
    var largest = Float.NEGATIVE_INFINITY
    for (id in logits.indices) {
        if (logits[id] <= largest) continue
        best = id
        largest = logits[id]
        if (largest.isNaN()) break
    }
    if (!logits[best].isFinite()) throw EdgekitException("The model's output is not finite. Convert it with more bits.")
    return best
}
