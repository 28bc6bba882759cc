package dev.edgekit.text

import dev.edgekit.plan.now

internal const val MOST_GUESSES = 15

private const val SAMPLES = 7
private const val PRIOR_WEIGHT = 6
private const val MEMORY = 60
private const val FIRST_COST_OF_ROW = 0.25
private const val LONGEST_REST = 128

// Odds and costs are estimates, so guesses must promise to save this much of a step.
private const val LEAST_GAIN = 0.1

// A plain step takes longer as the cache fills, so it is timed again this often.
private const val STEPS_PER_PLAIN = 32

// After this many plain steps in a row, checks get another chance: a busy moment may have hit them.
private const val STEPS_TO_FORGET = 256

/** The latest few values of something that varies. */
internal class Recent(vararg first: Double) {
    private val values = ArrayDeque(first.asList())
    val median get() = values.sorted()[(values.size - 1) / 2]

    fun add(value: Double) {
        if (values.size == SAMPLES) values.removeAt(0)
        values += value
    }
}

/** What is known of one drafter. */
internal class Record(val drafter: Drafter) {
    /** By prior: the share of guesses that were right, and how many there were. */
    private val odds = HashMap<Double, Pair<Double, Int>>()
    val costs = Recent(0.0)

    /** The steps saved of late, and the steps to sit out if that is below nothing. */
    private var gain = 1.0
    private var nextRest = 2
    var rest = 0

    fun chance(guess: Guess) = odds[guess.prior]?.first ?: guess.prior

    fun learn(guess: Guess, isRight: Boolean) {
        val seen = minOf((odds[guess.prior]?.second ?: PRIOR_WEIGHT) + 1, MEMORY)
        odds[guess.prior] = chance(guess) + ((if (isRight) 1 else 0) - chance(guess)) / seen to seen
    }

    fun settle(saved: Double) {
        gain += (saved - gain) / 16
        if (gain < 0 && saved < 0) {
            rest = nextRest
            nextRest = minOf(2 * nextRest, LONGEST_REST)
        } else if (gain > 0) {
            nextRest = 2
        }
    }
}

/** One step's guesses. The first of them go to the model, as [tokens]. */
internal class Round(val record: Record? = null) {
    val guesses = ArrayList<Guess>()
    var tokens = emptyList<Int>()
    var cost = 0.0
}

/**
 * Decides how many guesses to check in each step, from what they have gained and cost so far, as Python's does.
 *
 * Times are counted in plain steps, which give one token. So a guess pays if its chance is above the time that it adds.
 */
internal class Speculator(drafters: List<Drafter>) {
    private val records = drafters.map(::Record)
    private val plainS = Recent()

    /** The costs of a step, by the number of guesses that it checked. */
    private val costs = HashMap<Int, Recent>()
    private var sincePlain = STEPS_PER_PLAIN
    private var sinceCheck = 0

    /** Returns the guesses of the first drafter whose guesses seem to pay. */
    fun propose(ids: List<Int>, most: Int): Round {
        var found = Round()
        if (sincePlain >= STEPS_PER_PLAIN || most < 1) return found
        for (record in records) {
            if (record.rest > 0) record.rest-- else found = round(record, ids, minOf(most, MOST_GUESSES))
            if (found.tokens.isNotEmpty()) break
        }
        return found
    }

    /** [tokens] are those that the model gave in this step, which took it [seconds]. */
    fun learn(step: Round, tokens: List<Int>, seconds: Double) {
        val count = step.tokens.size
        sincePlain = if (count > 0) sincePlain + 1 else 0
        sinceCheck = if (count > 0) 0 else sinceCheck + 1
        if (sinceCheck == STEPS_TO_FORGET) costs.clear()
        if (count > 0) {
            costs.getOrPut(count) { Recent(cost(count)) }.add(seconds / plainS.median)
        } else {
            plainS.add(seconds)
        }
        val record = step.record ?: return
        step.guesses.zip(tokens) { guess, token -> record.learn(guess, guess.token == token) }
        if (record.drafter.isCostly) record.settle(tokens.size - cost(count) - step.cost)
    }

    /** Empties the drafters' caches. What was learnt of their odds and costs stays. */
    fun forget() = records.forEach { it.drafter.forget() }

    private fun cost(count: Int): Double = costs[count]?.median
        ?: (1 + count * (costs.minOfOrNull { (other, known) -> (known.median - 1) / other } ?: FIRST_COST_OF_ROW))

    private fun round(record: Record, ids: List<Int>, most: Int) = Round(record).apply {
        var chance = 1.0
        var expected = 1.0
        var best = LEAST_GAIN
        var beforeS = now()
        for (guess in record.drafter.guesses(ids).take(most)) {
            guesses += guess
            chance *= record.chance(guess)
            expected += chance
            if (expected - cost(guesses.size) > best) {
                best = expected - cost(guesses.size)
                tokens = guesses.map { it.token }
            }
            val spent = (now() - beforeS) / plainS.median
            beforeS = now()
            record.costs.add(spent)
            // The first guess may also have read a whole prompt, which says nothing of the next.
            cost += minOf(spent, 3 * record.costs.median)
            if (0.8 * chance < record.costs.median + (cost(guesses.size + 1) - 1) / (guesses.size + 1)) break
        }
    }
}
