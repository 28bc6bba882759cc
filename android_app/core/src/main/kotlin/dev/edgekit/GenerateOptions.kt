package dev.edgekit

/** They mean what Python's do. The default is greedy, up to the end of the context. */
public class GenerateOptions(
    public var maxTokens: Int? = null,
    public var temperature: Double = 0.0,
    /** 0 keeps all. */
    public var topK: Int = 0,
    public var topP: Double = 1.0,
    public var minP: Double = 0.0,
    public var repetitionPenalty: Double = 1.0,
    /** It repeats a reply in Kotlin. Python draws other numbers from the same seed. */
    public var seed: Long? = null,
    public var stop: List<String> = emptyList(),
    public var ignoreEos: Boolean = false,
    /** Continue a text as it is, with no chat format around it. */
    public var raw: Boolean = false,
    /** Tiles along a picture's longer side. */
    public var tiles: Int? = null,
    public var cancellation: Cancellation? = null
)
