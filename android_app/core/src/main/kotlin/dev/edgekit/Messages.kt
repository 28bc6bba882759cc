package dev.edgekit

import dev.edgekit.text.parsed
import dev.edgekit.text.plainValues

public enum class Role { SYSTEM, USER, ASSISTANT, TOOL }

/** A message's pictures come before its text. [Reply.message] and [ToolCall.result] fill in the rest. */
public class Message @JvmOverloads constructor(
    public val role: Role,
    public val content: String,
    public val pictures: List<Picture> = emptyList(),
    public val reasoning: String = "",
    public val toolCalls: List<ToolCall> = emptyList(),
    /** For [Role.TOOL], the call that this is the result of. */
    public val toolCallId: String? = null
)

/** A function that the model may call. */
public class Tool @JvmOverloads constructor(
    public val name: String,
    public val description: String,
    /** The text of a JSON schema for the object of its arguments, or null if it has none. */
    public val parameters: String? = null,
    /** Refuses a schema that cannot be forced whole. Otherwise such rules are checked after the call. */
    public val strict: Boolean = false
)

/** The arguments of a reply's call fit its tool's schema. A model can be misled, so check them before you act. */
public class ToolCall(public val id: String, public val name: String, public val argumentsJson: String) {
    /** A value is a string, a Boolean, a Long, a Double, a list, a map or null. A longer integer is a BigInteger. */
    public val arguments: Map<String, Any?> get() = plainValues(parsed(argumentsJson, "argumentsJson"))

    /** Returns the message that tells the model what the tool gave. */
    public fun result(content: String): Message = Message(Role.TOOL, content, toolCallId = id)

    override fun toString(): String = "$name($argumentsJson)"
}

public enum class FinishReason { STOP, LENGTH, CANCELLED, TOOL_CALLS }

/** The model's own log probabilities at one place, before any option has changed them. */
public class LogProbs internal constructor(
    public val chosen: Double,
    /** By token id, the likeliest first. */
    public val top: Map<Int, Double>
)

public class Reply internal constructor(
    /** The answer, without the reasoning before it. */
    public val text: String,
    public val reasoning: String,
    /** What the model produced, without the stop id. */
    public val tokenIds: List<Int>,
    public val promptTokenIds: List<Int>,
    public val finishReason: FinishReason,
    /** Those of the prompt that were not computed, thanks to an earlier call or a saved state. */
    public val reusedTokens: Int,
    /** Those of the prompt and the reply that `kvBudget` had evicted when the reply ended. */
    public val evictedTokens: Int,
    /** The rate after the first token, or null if there was no second. */
    public val tokensPerSecond: Double?,
    public val toolCalls: List<ToolCall>,
    /** With [GenerateOptions.logprobs], those of each of [tokenIds]. */
    public val logprobs: List<LogProbs>,
    /** Why a reply that the model ended fails its schema, pattern or grammar. Its reason is [FinishReason.LENGTH]. */
    public val fault: String?,
    /** Says whether speculation may have broken a near tie differently than plain decoding would. */
    public val nearTiesMayDiffer: Boolean,
    /** Such as that a model without a chat template continued the text. */
    public val warnings: List<String>
) {
    /** The reply as a message, to go on with the conversation. */
    public val message: Message get() = Message(Role.ASSISTANT, text, reasoning = reasoning, toolCalls = toolCalls)
}
