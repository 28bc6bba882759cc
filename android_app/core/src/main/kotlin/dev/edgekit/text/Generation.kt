package dev.edgekit.text

import dev.edgekit.Cancellation
import dev.edgekit.FinishReason
import dev.edgekit.GenerateOptions
import dev.edgekit.Reply
import dev.edgekit.TextListener
import dev.edgekit.TextModel
import dev.edgekit.engine.Stopped
import dev.edgekit.plan.now
import dev.edgekit.requireInput

private const val LEADING_TOKENS = 8

/** One reply, from its prompt to its last piece. */
internal class Generation(
    private val model: TextModel,
    private val prompt: Prompt,
    options: GenerateOptions,
    private val listener: TextListener?
) {
    private val ownStops = model.text.sampling.stop + listOfNotNull(model.chat.stopText.takeIf { prompt.isChat })
    private val stops =
        StopStrings(if (options.ignoreEos) options.stop else options.stop + ownStops, model.tokenizer.addedTokens)
    private val stopIds = if (options.ignoreEos) emptySet() else model.chat.stopIds
    private val most = minOf(options.maxTokens ?: model.plan.slots, model.contextLength - prompt.ids.size)
    private val tokens = Continuation(prompt, most, Sampler(options, model.text.sampling, prompt.ids.size))
    private val ids = prompt.ids.toMutableList()
    private val detokenizer = Detokenizer(model.tokenizer::decode, ids.takeLast(if (options.raw) LEADING_TOKENS else 0))
    private val reasoningTags = KNOWN_TAGS.find { prompt.isChat && it.close in model.text.chatTemplate.orEmpty() }

    // The text of a reply leaves out special tokens, which these tags may be.
    private val tags = model.tokenizer.addedTokens
        .filter { reasoningTags != null && it.special && it.content in reasoningTags.open + reasoningTags.close }
        .associate { it.id to it.content }
    private val splitter = ReasoningSplitter(
        reasoningTags,
        ids.takeLast(LEADING_TOKENS).joinToString("") { tags[it] ?: model.tokenizer.decode(listOf(it)) }
    )
    private val onReasoning = options.onReasoning
    private val reasoning = StringBuilder()
    private val text = StringBuilder()
    private val times = ArrayList<Double>()

    init {
        requireInput(most >= 0) { "maxTokens must be 0 or more, not $most." }
        requireInput("" !in options.stop) { "A stop string cannot be empty." }
    }

    fun run(cancellation: Cancellation): Reply {
        val reason = try {
            produce(cancellation)
        } catch (_: Stopped) {
            FinishReason.CANCELLED
        }
        emit(splitter.push(stops.push(detokenizer.flush()) + stops.flush()))
        emit(splitter.flush())
        return Reply(
            text = text.toString(),
            reasoning = reasoning.toString(),
            tokenIds = ids.drop(prompt.ids.size),
            promptTokenIds = prompt.ids.toList(),
            finishReason = if (stops.stopped) FinishReason.STOP else reason,
            reusedTokens = tokens.reused,
            evictedTokens = tokens.evicted,
            tokensPerSecond = if (times.size > 1) (times.size - 1) / (times.last() - times.first()) else null
        )
    }

    private fun produce(cancellation: Cancellation): FinishReason {
        repeat(most) {
            if (cancellation.isCancelled) return FinishReason.CANCELLED
            val token = model.gate.step(cancellation, tokens::next)
            times += now()
            if (token in stopIds) return FinishReason.STOP
            ids += token
            emit(splitter.push(stops.push(detokenizer.push(token) + tags[token].orEmpty(), token)))
            if (stops.stopped) return FinishReason.STOP
        }
        return FinishReason.LENGTH
    }

    private fun emit(pieces: Pair<String, String>) {
        val (thought, answer) = pieces
        reasoning.append(thought)
        text.append(answer)
        if (thought.isNotEmpty()) onReasoning?.onText(thought)
        if (answer.isNotEmpty()) listener?.onText(answer)
    }
}
