package dev.edgekit.bundle

import dev.edgekit.requireBundle
import kotlinx.serialization.SerialName
import kotlinx.serialization.Serializable

@Serializable
internal class CacheShape(val heads: Int, val headDim: Int)

@Serializable
internal class KvCache(
    val layout: String = "batch,head,slot,channel",
    val dtype: String = "float32",
    val layers: Int,
    val heads: Int,
    val headDim: Int,
    /** For each layer, the index of its rope or null. It may be empty if all have the first. */
    val ropes: List<Int?> = emptyList(),
    /** It may be empty if all layers have the shape above. */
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
internal enum class Trim(val removes: (Char) -> Boolean) {
    @SerialName("nothing")
    NOTHING({ false }),

    /** As Python strips. */
    @SerialName("spaces")
    SPACES({ it.isWhitespace() || it == '\u0085' }),

    @SerialName("newlines")
    NEWLINES({ it == '\n' })
}

/** What a chat template does to the content of a message in one place. */
@Serializable
internal class MessageRule(
    val trimsStart: Trim = Trim.NOTHING,
    val trimsEnd: Trim = Trim.NOTHING,
    val refusesBlank: Boolean = false,
    val refusedMarks: List<String> = emptyList()
)

@Serializable
internal class ChatFormat(
    val startToSystem: String?,
    val systemToUser: String?,
    val startToUser: String,
    val userToAssistant: String?,
    val assistantToUser: String?,
    val userToReply: String,
    val trimmedRoles: List<String> = emptyList(),
    val reasoningEnd: String? = null,
    val dateFormat: String? = null,
    val droppedBeforePicture: String? = null,
    val assistantToSystem: String? = null,
    val startPastEmptySystem: String? = null,
    val rules: Map<String, MessageRule> = emptyMap(),
    val switches: Map<String, ChatFormat> = emptyMap()
) {
    fun ruleFor(place: String): MessageRule {
        val followsReasoning = place == "after_reasoning"
        return rules[place] ?: when {
            place == "after_system" -> ruleFor("user")
            (if (followsReasoning) "assistant" else place) in trimmedRoles -> MessageRule(Trim.SPACES, Trim.SPACES)
            else -> MessageRule(if (followsReasoning) Trim.NEWLINES else Trim.NOTHING)
        }
    }
}

/** How the checkpoint's makers mean it to be sampled. The defaults are greedy. */
@Serializable
internal class Sampling(
    val temperature: Double = 0.0,
    val topK: Int = 0,
    val topP: Double = 1.0,
    val minP: Double = 0.0,
    val repetitionPenalty: Double = 1.0,
    val presencePenalty: Double = 0.0,
    val frequencyPenalty: Double = 0.0,
    /** These two hold at every temperature. */
    val logitBias: Map<Int, Float> = emptyMap(),
    val stop: List<String> = emptyList()
)

@Serializable
internal class Text(
    val tokenizer: String,
    val vocabSize: Int,
    val vocabSha256: String,
    val hiddenSize: Int,
    val contextLength: Int,
    val maxContextLength: Int,
    val chunk: Int,
    val stopIds: Set<Int>,
    val chatTemplate: String?,
    val chatFormat: ChatFormat?,
    val kvCache: KvCache,
    val ropes: List<Rope>,
    val tiling: Tiling? = null,
    val chatVariants: Map<String, ChatFormat> = emptyMap(),
    val sampling: Sampling = Sampling(),
    val recurrentStates: List<List<Long>> = emptyList()
) {
    init {
        require(vocabSize in 1..MAX_VOCAB && hiddenSize in 1..MAX_VOCAB && chunk > 0) { "a size of text is unusable" }
        require(sampling.logitBias.keys.all { it in 0 until vocabSize }) { "a biased token is outside the vocabulary" }
        require("" !in sampling.stop) { "a stop string is empty" }
    }

    fun ropesOfLayers(): List<Rope?> {
        val indices = kvCache.ropes.ifEmpty { List(minOf(kvCache.layers, MAX_LAYERS)) { 0 } }
        val isKnown = (kvCache.ropes.isNotEmpty() || ropes.size == 1) && indices.size == kvCache.layers
        requireBundle(isKnown && indices.all { it == null || it in ropes.indices }) {
            "This bundle does not say which rope each layer has. Convert again."
        }
        return indices.map { it?.let(ropes::get) }
    }
}

private const val MAX_LAYERS = 1024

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

@Serializable
internal class Embedding(
    val tokenizer: String,
    val size: Int,
    val maxTokens: Int,
    val pooling: String,
    val poolsPrompt: Boolean = true,
    val normalises: Boolean,
    val lowersCase: Boolean = false,
    val prompts: Map<String, String> = emptyMap(),
    val defaultPrompt: String? = null
) {
    init {
        require(size in 1..(1 shl 16) && maxTokens in 3..8192) { "its embedding has an impossible size" }
        require(pooling in setOf("mean", "cls", "max")) { "its pooling is unknown" }
    }
}
