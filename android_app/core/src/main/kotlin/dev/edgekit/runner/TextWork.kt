package dev.edgekit.runner

import dev.edgekit.Message
import dev.edgekit.Picture
import dev.edgekit.Role
import dev.edgekit.TextModel
import dev.edgekit.bundle.Reference
import dev.edgekit.plan.now
import dev.edgekit.requireInput
import dev.edgekit.text.GraphDecoder
import dev.edgekit.text.PrefixCache
import dev.edgekit.text.ProgramDecoder
import dev.edgekit.text.Prompt
import dev.edgekit.text.argmax
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.security.MessageDigest
import kotlin.math.exp
import kotlin.math.ln

/** Greedy decoding, timed. */
internal class TextWork(private val model: TextModel, private val job: Job) : Work {
    private val reference = checkNotNull(model.bundle.manifest.reference)
    private val split = model.gate.step { (it.decoder as? GraphDecoder)?.split }?.apply { inOrder = job.inOrder }
    private val logits = FloatArray(model.text.vocabSize)
    private val talks = job.workload == "conversation"

    override val lanes = split?.processors.orEmpty()
    override val kernels = model.gate.step { (it.decoder as? ProgramDecoder)?.kernels }
    override val referenceKl: Double
    private val prompt = Prompt(IntArray(job.promptTokens) { reference.promptIds[it % reference.promptIds.size] })

    override val steps: Map<String, () -> Int> = buildMap {
        if (talks) {
            put("conversation") { talk(0, false).sumOf { it.newTokens } }
        } else {
            put("prefill") { fresh(1, false).promptTokens }
            if (job.newTokens > 1) put("decode") { decodeAgain() }
        }
    }

    init {
        requireInput(!talks || job.conversations.any { it.isNotEmpty() }) { "The job has no conversations." }
        val rows = model.logits(reference.promptIds.take(model.contextLength).toIntArray())
        referenceKl = kl(reference, rows)
        if (!(referenceKl <= reference.maxKl)) throw WrongResults("KL $referenceKl", "${reference.maxKl}")
        val sameRopes = model.text.run { ropes.all { it.isLongIn(model.contextLength) == it.isLongIn(contextLength) } }
        if (sameRopes && rows.size == reference.promptIds.size && reference.logitsSha256 !in listOf(null, hash(rows))) {
            throw WrongResults("some bits", "no difference")
        }
    }

    override fun repeat(number: Int, warmup: Boolean): List<Event> {
        if (talks) return talk(number, warmup)
        val trial = fresh(job.newTokens, warmup)
        val timeline = split?.timeline.orEmpty().filter { it.startS >= trial.startS }
        return listOf(trial.copy(timeline = timeline, tileS = if (job.workload == "fixed") secondsPerTile() else null))
    }

    private fun fresh(tokens: Int, warmup: Boolean): Trial {
        model.reset()
        return timed(prompt, tokens, emptySet(), warmup).first
    }

    /** After the prompt, which prefill has left in the cache. */
    private fun decodeAgain(): Int = model.gate.step {
        it.decoder.truncate(prompt.ids.size)
        decode(it, prompt.ids.last(), job.newTokens, emptySet()).size - 1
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
    private fun timed(asked: Prompt, most: Int, stopIds: Set<Int>, warmup: Boolean) = model.gate.step { cache ->
        val start = now()
        val computed = asked.ids.size - cache.prefill(asked, logits)
        val first = argmax(logits)
        val firstTokenS = now()
        val ids = decode(cache, first, most, stopIds)
        Trial(warmup, computed, ids.size, start, firstTokenS, now()) to ids
    }

    private fun decode(cache: PrefixCache, first: Int, most: Int, stopIds: Set<Int>): List<Int> {
        val ids = arrayListOf(first)
        while (ids.size < most && ids.last() !in stopIds) {
            cache.append(ids.last(), logits)
            ids += argmax(logits)
        }
        return ids
    }

    private fun secondsPerTile(): Double? {
        val side = model.text.tiling?.tileSize ?: return null
        val tile = Picture(side, side, IntArray(side * side))
        val start = now()
        model.gate.step { it.encoder?.encode(tile, 1) }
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
