package dev.edgekit.text

import dev.edgekit.plan.now

/**
 * The one loop that generates tokens, up to [most] of them. Replies and the timed runner both use it.
 *
 * A token is picked as if there were no guesses. A right guess only saves a step.
 */
internal class Continuation(private val prompt: Prompt, most: Int, private val sampler: Sampler) {
    private val ids = prompt.ids.toMutableList()
    private val keys = prompt.keys.toMutableList()
    private val end = ids.size + most
    private var given = ids.size
    private var rows = FloatArray(0)

    /** The prompt's tokens that were not computed again. */
    var reused = 0
        private set

    /** The tokens that had been evicted before the latest step. */
    var evicted = 0
        private set

    fun next(session: Session): Int {
        if (given == ids.size) step(session)
        return ids[given++]
    }

    private fun step(session: Session) {
        val room = session.cache.roomAfter(keys)
        val round = session.speculator.propose(ids, minOf(room, end - ids.size - 1))
        val count = 1 + round.tokens.size
        val width = session.vocabSize
        if (rows.size < count * width) rows = FloatArray(count * width)
        val asked = if (count == 1) keys else keys + round.tokens.map(Int::toLong)
        val start = now()
        val kept = session.cache.compute(asked, rows, count, prompt.tiles)
        val seconds = now() - start
        if (ids.size == prompt.ids.size) reused = kept
        session.cache.promptLength = prompt.ids.size
        evicted = session.cache.decoder.evicted
        for (index in 0 until count) {
            val row = if (rows.size == width) rows else rows.copyOfRange(index * width, (index + 1) * width)
            ids += sampler.pick(row, ids)
            keys += ids.last().toLong()
            if (ids.last() != round.tokens.getOrNull(index)) break
        }
        if (room >= 0) session.speculator.learn(round, ids.subList(given, ids.size), seconds)
    }
}
