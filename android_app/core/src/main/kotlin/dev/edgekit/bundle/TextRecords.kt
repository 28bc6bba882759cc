package dev.edgekit.bundle

import kotlinx.serialization.Serializable

@Serializable
internal class KvCache(
    val layout: String = "batch,head,slot,channel",
    val dtype: String = "float32",
    val layers: Int,
    val heads: Int,
    val headDim: Int
) {
    init {
        require(layout == "batch,head,slot,channel") { "its cache is laid out as $layout" }
        require(layers > 0 && heads > 0 && headDim > 0) { "its cache is empty" }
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
}

@Serializable
internal class ChatFormat(
    val startToSystem: String?,
    val systemToUser: String?,
    val startToUser: String,
    val userToAssistant: String,
    val assistantToUser: String,
    val userToReply: String,
    val trimmedRoles: List<String> = emptyList(),
    val reasoningEnd: String? = null,
    val dateFormat: String? = null,
    val droppedBeforePicture: String? = null
)

@Serializable
internal class Text(
    val tokenizer: String,
    val vocabSize: Int,
    val hiddenSize: Int,
    val contextLength: Int,
    val maxContextLength: Int,
    val chunk: Int,
    val stopIds: Set<Int>,
    val chatTemplate: String?,
    val chatFormat: ChatFormat?,
    val kvCache: KvCache,
    val ropes: List<Rope>,
    val tiling: Tiling? = null
) {
    init {
        require(vocabSize in 1..MAX_VOCAB && hiddenSize in 1..MAX_VOCAB && chunk > 0) { "a size of text is unusable" }
    }
}

/** Eight times the largest in use. */
internal const val MAX_VOCAB = (1 shl 21) - 1

@Serializable
internal class Reference(
    val promptIds: List<Int>,
    val topIds: List<List<Int>>,
    val topLogProbs: List<List<Double>>,
    val maxKl: Double,
    val logitsSha256: String? = null
)
