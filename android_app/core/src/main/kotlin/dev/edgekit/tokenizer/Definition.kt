package dev.edgekit.tokenizer

import dev.edgekit.BundleException
import kotlinx.serialization.KSerializer
import kotlinx.serialization.Serializable
import kotlinx.serialization.descriptors.SerialDescriptor
import kotlinx.serialization.encoding.Decoder
import kotlinx.serialization.encoding.Encoder
import kotlinx.serialization.json.JsonArray
import kotlinx.serialization.json.JsonElement
import kotlinx.serialization.json.JsonPrimitive
import kotlinx.serialization.json.jsonPrimitive

// The schema of tokenizer.json, as far as BPE and WordPiece models use it.

internal fun unsupported(what: String): Nothing =
    throw BundleException("The bundle's tokenizer uses $what, which the Kotlin runtime lacks.")

@Serializable
internal class Definition(
    val addedTokens: List<AddedToken> = emptyList(),
    val normalizer: Stage? = null,
    val preTokenizer: Stage? = null,
    val postProcessor: Stage? = null,
    val decoder: Stage? = null,
    val model: ModelDefinition
)

@Serializable
internal data class AddedToken(
    val id: Int,
    val content: String,
    val singleWord: Boolean = false,
    val lstrip: Boolean = false,
    val rstrip: Boolean = false,
    val normalized: Boolean = false,
    val special: Boolean = false
)

@Serializable
internal class ModelDefinition(
    val type: String = "BPE",
    val vocab: Map<String, Int>,
    val merges: List<Merge> = emptyList(),
    val unkToken: String? = null,
    val fuseUnk: Boolean = false,
    val byteFallback: Boolean = false,
    val ignoreMerges: Boolean = false,
    val dropout: Double? = null,
    val continuingSubwordPrefix: String? = null,
    val endOfWordSuffix: String? = null,
    val maxInputCharsPerWord: Int = 100
)

/** Two tokens, as what they make and where they meet. There may be half a million. */
@Serializable(MergeReader::class)
internal class Merge(val joined: String, val cut: Int)

/** Older files write a pair as one string with a space. */
internal object MergeReader : KSerializer<Merge> {
    override val descriptor = SerialDescriptor("Merge", JsonElement.serializer().descriptor)

    override fun deserialize(decoder: Decoder): Merge {
        val pair = when (val element = JsonElement.serializer().deserialize(decoder)) {
            is JsonArray -> element.map { it.jsonPrimitive.content }
            else -> element.jsonPrimitive.content.split(' ')
        }
        require(pair.size == 2) { "a merge is not a pair" }
        return Merge(pair[0] + pair[1], pair[0].length)
    }

    override fun serialize(encoder: Encoder, value: Merge) = throw UnsupportedOperationException()
}

/** Any normalizer, pre-tokenizer, post-processor or decoder. Its [type] says which keys count. */
@Serializable
internal class Stage(
    val type: String,
    private val normalizers: List<Stage>? = null,
    private val pretokenizers: List<Stage>? = null,
    private val processors: List<Stage>? = null,
    private val decoders: List<Stage>? = null,
    val pattern: Map<String, String> = emptyMap(),
    val content: String = "",
    val prepend: String = "",
    val behavior: String = "",
    val invert: Boolean = false,
    val individualDigits: Boolean = false,
    val addPrefixSpace: Boolean = true,
    val useRegex: Boolean = true,
    val replacement: String = "",
    private val prependScheme: String = "always",
    val split: Boolean = true,
    val start: Int = 0,
    val stop: Int = 0,
    val cleanText: Boolean = true,
    val handleChineseChars: Boolean = true,
    val stripAccents: Boolean? = null,
    val lowercase: Boolean = true,
    /** The first and the last token of a text, each as its spelling and its id. */
    val cls: List<JsonPrimitive> = emptyList(),
    val sep: List<JsonPrimitive> = emptyList(),
    val single: List<Map<String, TemplateItem>> = emptyList(),
    val specialTokens: Map<String, TemplateIds> = emptyMap()
) {
    val scheme get() = if (addPrefixSpace) prependScheme else "never"

    fun flattened(): List<Stage> =
        (normalizers ?: pretokenizers ?: processors ?: decoders)?.flatMap { it.flattened() } ?: listOf(this)
}

@Serializable
internal class TemplateItem(val id: String)

@Serializable
internal class TemplateIds(val ids: List<Int>)
