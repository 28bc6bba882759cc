package dev.edgekit.runner

import dev.edgekit.GenerateOptions
import dev.edgekit.Message
import dev.edgekit.Picture
import dev.edgekit.Role
import dev.edgekit.TextModel
import dev.edgekit.bundle.Reference
import dev.edgekit.plan.now
import dev.edgekit.requireInput
import dev.edgekit.text.Continuation
import dev.edgekit.text.GraphDecoder
import dev.edgekit.text.ProgramDecoder
import dev.edgekit.text.Prompt
import dev.edgekit.text.Sampler
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.security.MessageDigest
import kotlin.math.exp
import kotlin.math.ln

/** Greedy decoding, timed. */
internal class TextWork(private val model: TextModel, private val job: Job) : Work {
    private val reference = checkNotNull(model.bundle.manifest.reference)
    private val split = model.gate.step { (it.plain as? GraphDecoder)?.split }?.apply { inOrder = job.inOrder }
    private val talks = job.workload == "conversation"

    override val lanes = split?.processors.orEmpty()
    override val kernels = model.gate.step { (it.plain as? ProgramDecoder)?.kernels }
    override val referenceKl: Double
    override val equalBits: Boolean
    private val prompt by lazy(::fixedPrompt)

    override val steps: Map<String, () -> Int> = buildMap {
        if (talks) {
            put("conversation") { talk(0, false).sumOf { it.newTokens } }
        } else {
            put("prefill") { fresh(1, false).promptTokens }
            if (job.newTokens > 1) put("decode") { timed(prompt, job.newTokens - 1, emptySet(), false).first.newTokens }
        }
    }

    init {
        requireInput(!talks || job.conversations.any { it.isNotEmpty() }) { "The job has no conversations." }
        val rows = model.logits(reference.promptIds.take(model.plan.slots).toIntArray())
        referenceKl = kl(reference, rows)
        if (!(referenceKl <= reference.maxKl)) throw WrongResults("KL $referenceKl", "${reference.maxKl}")
        val sameRopes = model.text.run { ropes.all { it.isLongIn(model.plan.slots) == it.isLongIn(contextLength) } }
        equalBits = sameRopes && rows.size == reference.promptIds.size && reference.logitsSha256 != null
        if (equalBits && reference.logitsSha256 != hash(rows)) throw WrongResults("some bits", "no difference")
    }

    override fun repeat(number: Int, warmup: Boolean): List<Event> {
        if (talks) return talk(number, warmup)
        val trial = fresh(job.newTokens, warmup)
        val timeline = split?.timeline.orEmpty().filter { it.startS >= trial.startS }
        return listOf(trial.copy(timeline = timeline, tileS = if (job.workload == "fixed") secondsPerTile() else null))
    }

    private fun fresh(tokens: Int, warmup: Boolean): Trial {
        val asked = prompt
        model.reset()
        return timed(asked, tokens, emptySet(), warmup).first
    }

    /** It repeats the reference's ids. That would make guessing too easy, so then the model writes the rest. */
    private fun fixedPrompt(): Prompt {
        val guesses = job.draft != null || job.promptLookup
        val missing = if (guesses) maxOf(job.promptTokens - reference.promptIds.size, 0) else 0
        val sampler = Sampler(GenerateOptions(temperature = 1.0, seed = 0))
        val rest = Continuation(Prompt(reference.promptIds.toIntArray()), missing, sampler)
        val ids = reference.promptIds + List(missing) { model.gate.step(work = rest::next) }
        return Prompt(IntArray(job.promptTokens) { ids[it % ids.size] })
    }

    private fun talk(number: Int, warmup: Boolean) = job.conversations.flatMap { turns ->
        model.reset()
        val messages = ArrayList<Message>()
        turns.map { turn ->
            messages += Message(Role.USER, turn)
            val asked = model.chat.prompt(messages, null).also { model.checkIds(it.ids, room = 1) }
            val most = minOf(job.newTokens, model.contextLength - asked.ids.size)
            val (trial, ids) = timed(asked, most, model.chat.stopIds, warmup)
            messages += Message(Role.ASSISTANT, model.tokenizer.decode(ids - model.chat.stopIds))
            trial.copy(repeat = number)
        }
    }

    /** Its prompt tokens are those that were not in the cache. A stop id counts as new. */
    private fun timed(asked: Prompt, most: Int, stopIds: Set<Int>, warmup: Boolean) = model.gate.step { session ->
        val tokens = Continuation(asked, most, Sampler(GenerateOptions()))
        val start = now()
        val ids = arrayListOf(tokens.next(session))
        val firstTokenS = now()
        while (ids.size < most && ids.last() !in stopIds) ids += tokens.next(session)
        Trial(warmup, asked.ids.size - tokens.reused, ids.size, start, firstTokenS, now()) to ids
    }

    private fun secondsPerTile(): Double? {
        val side = model.text.tiling?.tileSize ?: return null
        val tile = Picture(side, side, IntArray(side * side))
        val start = now()
        model.gate.step { it.cache.encoder?.encode(tile, 1) }
        return now() - start
    }
}

private fun hash(logits: List<FloatArray>): String {
    val digest = MessageDigest.getInstance("SHA-256")
    for (row in logits) {
        val bytes = ByteBuffer.allocate(row.size * Float.SIZE_BYTES).order(ByteOrder.LITTLE_ENDIAN)
        digest.update(bytes.apply { asFloatBuffer().put(row) })
    }
    return digest.digest().toHexString()
}

/** The mean divergence from the float model over its likeliest tokens, with all others as one outcome. */
private fun kl(reference: Reference, logits: List<FloatArray>): Double = logits.mapIndexed { position, row ->
    fun withRest(top: List<Double>) = (top + (1 - top.sum())).map { maxOf(it, 1e-9) }

    val best = row.max()
    val total = row.sumOf { exp((it - best).toDouble()) }
    val ours = withRest(reference.topIds[position].map { exp((row[it] - best).toDouble()) / total })
    withRest(reference.topLogProbs[position].map(::exp)).zip(ours) { p, q -> p * ln(p / q) }.sum()
}.average()
