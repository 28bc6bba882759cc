package dev.edgekit

/**
 * The options of one reply, which mean what Python's do. A sampling setting that is null is the bundle's, and with a
 * [temperature] of 0 it is off. A reply may fill the context.
 */
public class GenerateOptions @JvmOverloads constructor(
    public var maxTokens: Int? = null,
    public var temperature: Double? = null,
    /** 0 keeps all. */
    public var topK: Int? = null,
    public var topP: Double? = null,
    public var minP: Double? = null,
    public var repetitionPenalty: Double? = null,
    /** One seed gives one reply, in every language. */
    public var seed: Long? = null,
    public var stop: List<String> = emptyList(),
    public var ignoreEos: Boolean = false,
    /** Continue a text as it is, with no chat format around it. */
    public var raw: Boolean = false,
    /** Tiles along a picture's longer side. */
    public var tiles: Int? = null,
    public var cancellation: Cancellation? = null,
    public var presencePenalty: Double? = null,
    public var frequencyPenalty: Double? = null,
    /** The chat template's `enable_thinking`. Null is the template's own default. */
    public var thinking: Boolean? = null,
    /** Gets the pieces of the reasoning, which are no part of the reply's text. */
    public var onReasoning: TextListener? = null,
    /** The text of a JSON schema that the reply must fit. Only a reply that ends with [FinishReason.STOP] is valid. */
    public var jsonSchema: String? = null,
    /** A pattern that the whole reply must match. */
    public var regex: String? = null,
    /** A grammar in llguidance's dialect of Lark, or in GBNF. */
    public var grammar: String? = null,
    public var tools: List<Tool> = emptyList(),
    /** `auto`, `none`, `required` or a tool's name. */
    public var toolChoice: String = "auto",
    public var parallelToolCalls: Boolean = true,
    /** By token id, a number from -100 to 100 to add to its logit. */
    public var logitBias: Map<Int, Double> = emptyMap(),
    /** Fills [Reply.logprobs], with this many of the likeliest tokens at each place, up to 20. */
    public var logprobs: Int? = null,
    /** Goes on with the last message, which is the assistant's. */
    public var continueFinalMessage: Boolean = false,
    /** Booleans, numbers and strings for the chat template. [TextModel.templateVariables] has the names. */
    public var templateVariables: Map<String, Any> = emptyMap(),
    /** Calls that differ in this, or in [reuse], share no cached work. */
    public var cacheSalt: String? = null,
    public var reuse: Reuse = Reuse.TOKENS,
    /** Gets each token, before the piece that it adds. */
    public var onToken: TokenListener? = null,
    /** Gets the whole reply at its end. A flow has only the text, so this is where it gives its tool calls. */
    public var onReply: ReplyListener? = null
)

/** What of an earlier call a prompt may reuse: every token that they share, only whole equal messages, or nothing. */
public enum class Reuse { TOKENS, MESSAGES, NONE }

/** Gets each piece of a reply, on the thread that generates. */
public fun interface TextListener {
    public fun onText(piece: String)
}

public fun interface TokenListener {
    /** [logprobs] is null unless [GenerateOptions.logprobs] is set. */
    public fun onToken(id: Int, logprobs: LogProbs?)
}

public fun interface ReplyListener {
    public fun onReply(reply: Reply)
}
