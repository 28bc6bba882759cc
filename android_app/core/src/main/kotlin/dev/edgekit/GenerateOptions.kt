package dev.edgekit

/**
 * They mean what Python's do. A sampling setting that is null is the bundle's, and with a [temperature] of 0 it is off.
 * A reply may fill the context.
 */
public class GenerateOptions(
    public var maxTokens: Int? = null,
    public var temperature: Double? = null,
    /** 0 keeps all. */
    public var topK: Int? = null,
    public var topP: Double? = null,
    public var minP: Double? = null,
    public var repetitionPenalty: Double? = null,
    /** It repeats a reply in Kotlin. Python draws other numbers from the same seed. */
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
    public var onReasoning: TextListener? = null
)
