package dev.edgekit.bundle

import kotlinx.serialization.Serializable
import kotlinx.serialization.json.JsonObject

@Serializable
internal class CacheShape(val heads: Int, val headDim: Int)

@Serializable
internal class KvCache(
    val layout: String = "batch,head,slot,channel",
    val dtype: String = "float32",
    val layers: Int,
    val heads: Int,
    val headDim: Int,
    /** Each layer's shape. The list may be empty if all layers have the shape above. */
    val byLayer: List<CacheShape> = emptyList()
) {
    fun shapeOf(layer: Int) = byLayer.getOrNull(layer) ?: CacheShape(heads, headDim)

    init {
        require(layout == "batch,head,slot,channel") { "its cache is laid out as $layout" }
        require(layers >= 0 && heads > 0 && headDim > 0) { "its cache is empty" }
        require(byLayer.all { it.heads > 0 && it.headDim > 0 }) { "a layer's cache is empty" }
    }
}

@Serializable
internal class Rope(
    val frequencies: List<Double>,
    val scale: Double = 1.0,
    val longFrequencies: List<Double>? = null,
    val longAbove: Int? = null
) {
    fun isLongIn(context: Int) = longAbove != null && context > longAbove

    fun frequenciesFor(context: Int) = longFrequencies?.takeIf { isLongIn(context) } ?: frequencies
}

@Serializable
internal class Text(
    val tokenizer: String,
    val vocabSize: Int,
    val hiddenSize: Int,
    val contextLength: Int,
    val maxContextLength: Int,
    val chunk: Int,
    val kvCache: KvCache,
    val ropes: List<Rope>,
    val tiling: JsonObject? = null,
    val recurrentStates: List<List<Long>> = emptyList()
) {
    init {
        require(vocabSize in 1..MAX_VOCAB && hiddenSize in 1..MAX_VOCAB && chunk > 0) { "a size of text is unusable" }
    }
}

/** Eight times the largest in use. */
private const val MAX_VOCAB = (1 shl 21) - 1

@Serializable
internal class Reference(
    val promptIds: List<Int>,
    val topIds: List<List<Int>>,
    val topLogProbs: List<List<Double>>,
    val maxKl: Double,
    val logitsSha256: String? = null
)

@Serializable
internal class Embedding(
    val tokenizer: String,
    val size: Int,
    val maxTokens: Int,
    val prompts: Map<String, String> = emptyMap()
) {
    init {
        require(size in 1..(1 shl 16) && maxTokens in 3..8192) { "its embedding has an impossible size" }
    }
}
