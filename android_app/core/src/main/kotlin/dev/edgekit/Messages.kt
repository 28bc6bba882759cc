package dev.edgekit

public enum class Role { SYSTEM, USER, ASSISTANT }

/** A message's pictures come before its text. */
public class Message @JvmOverloads constructor(
    public val role: Role,
    public val content: String,
    public val pictures: List<Picture> = emptyList()
)

public enum class FinishReason { STOP, LENGTH, CANCELLED }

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
    public val tokensPerSecond: Double?
)

/** Gets each piece of a reply, on the thread that generates. */
public fun interface TextListener {
    public fun onText(piece: String)
}
