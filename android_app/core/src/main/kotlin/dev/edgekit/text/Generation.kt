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
    private val sampler = Sampler(options)
    private val stops = StopStrings(
        options.stop + listOfNotNull(model.chat.stopText.takeIf { prompt.isChat && !options.ignoreEos }),
        model.tokenizer.addedTokens
    )
    private val stopIds = if (options.ignoreEos) emptySet() else model.chat.stopIds
    private val most = minOf(options.maxTokens ?: Int.MAX_VALUE, model.contextLength - prompt.ids.size)
    private val ids = prompt.ids.toMutableList()
    private val detokenizer = Detokenizer(model.tokenizer::decode, ids.takeLast(if (options.raw) LEADING_TOKENS else 0))
    private val text = StringBuilder()
    private val times = ArrayList<Double>()
    private var reused = 0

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
        emit(stops.push(detokenizer.flush()) + stops.flush())
        return Reply(
            text = text.toString(),
            tokenIds = ids.drop(prompt.ids.size),
            promptTokenIds = prompt.ids.toList(),
            finishReason = if (stops.stopped) FinishReason.STOP else reason,
            reusedTokens = reused,
            tokensPerSecond = if (times.size > 1) (times.size - 1) / (times.last() - times.first()) else null
        )
    }

    private fun produce(cancellation: Cancellation): FinishReason {
        val logits = FloatArray(model.text.vocabSize)
        repeat(most) { count ->
            model.gate.step(cancellation) {
                if (count == 0) reused = it.prefill(prompt, logits) else it.append(ids.last(), logits)
            }
            val token = sampler.pick(logits, ids)
            times += now()
            if (token in stopIds) return FinishReason.STOP
            ids += token
            emit(stops.push(detokenizer.push(token), token))
            if (stops.stopped) return FinishReason.STOP
        }
        return FinishReason.LENGTH
    }

    private fun emit(piece: String) {
        text.append(piece)
        if (piece.isNotEmpty()) listener?.onText(piece)
    }
}
