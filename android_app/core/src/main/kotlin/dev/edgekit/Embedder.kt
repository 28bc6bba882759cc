package dev.edgekit

import dev.edgekit.engine.EngineSettings
import dev.edgekit.engine.Gate
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.checkPlacement
import dev.edgekit.engine.direct
import dev.edgekit.tokenizer.Tokenizer
import java.io.File
import java.nio.FloatBuffer
import kotlin.math.sqrt

/** No more of a text is tokenized than this for each token that fits. */
private const val MOST_CHARACTERS_PER_TOKEN = 128

/** Gives one vector for a text. Texts of like meaning get vectors with a high cosine. */
public class Embedder internal constructor(bundle: ModelBundle, options: LoadOptions) : Model(bundle) {
    private val record = checkNotNull(bundle.manifest.embedding)
    private val tokenizer = Tokenizer.read(File(bundle.folder, record.tokenizer), decodes = false)

    /** How many special tokens follow a text. */
    private val ends = encoded("a").let { it.size - 1 - it.lastIndexOf(tokenizer.encode("a").lastOrNull()) }

    init {
        requireInput(options.context == null) { "Only a language model has a context." }
        checkPlacement(bundle.manifest, options)
    }

    override val gate =
        Gate(bundle.folder, EngineSettings(options)) { it.openProgram(bundle.manifest.parts[0], record.maxTokens) }

    /** The length of a vector. */
    public val size: Int get() = record.size
    public val maxTokens: Int get() = record.maxTokens

    /** By name, the texts that the model's makers put before each kind of input. */
    public val prompts: Map<String, String> get() = record.prompts

    /** A text past [maxTokens] is refused, unless [truncate] keeps its start. */
    @JvmOverloads
    public fun embed(text: String, promptName: String? = null, truncate: Boolean = false): FloatArray =
        embed(listOf(text), promptName, truncate)[0]

    @JvmOverloads
    public fun embed(texts: List<String>, promptName: String? = null, truncate: Boolean = false): List<FloatArray> =
        gate.call {
            val prompt = (promptName ?: record.defaultPrompt)?.let {
                prompts[it] ?: throw InputException("This model has no prompt named $it. It has ${prompts.keys}.")
            }.orEmpty()
            val skipped = if (prompt.isEmpty() || record.poolsPrompt) 0 else encoded(prompt).size - ends
            texts.mapIndexed { index, text -> idsOf(index, prompt, text, truncate) }
                .map { ids -> pooled(statesOf(ids), minOf(skipped, ids.size - 1) until ids.size) }
        }

    private fun encoded(text: String) =
        tokenizer.encode(if (record.lowersCase) text.lowercase() else text, addSpecialTokens = true).asList()

    private fun idsOf(index: Int, prompt: String, text: String, truncate: Boolean): List<Int> {
        val characters = minOf(text.codePointCount(0, text.length), MOST_CHARACTERS_PER_TOKEN * maxTokens)
        val start = text.take(text.offsetByCodePoints(0, characters))
        val ids = encoded(prompt + start)
        requireInput(truncate || (ids.size <= maxTokens && start.length == text.length)) {
            "The text at index $index is over this model's $maxTokens tokens. " +
                "Cut it into passages, or pass truncate = true to embed only its start."
        }
        return if (ids.size <= maxTokens) ids else ids.take(maxTokens - ends) + ids.takeLast(ends)
    }

    private fun statesOf(ids: List<Int>): FloatBuffer {
        val input = direct(ids.size * Int.SIZE_BYTES).asIntBuffer().put(ids.toIntArray())
        val states = direct(byteCount("float32", ids.size.toLong(), size.toLong())).asFloatBuffer()
        gate.step { it.run(input, states, ids.size, ids.size, 0) }
        return states
    }

    private fun pooled(states: FloatBuffer, tokens: IntRange): FloatArray {
        val vector = FloatArray(size) { column ->
            when (record.pooling) {
                "cls" -> states[tokens.first * size + column]
                "max" -> tokens.maxOf { states[it * size + column] }
                else -> (tokens.sumOf { states[it * size + column].toDouble() } / tokens.count()).toFloat()
            }
        }
        if (!record.normalises) return vector
        val length = maxOf(sqrt(vector.sumOf { it.toDouble() * it }), 1e-12)
        return FloatArray(size) { (vector[it] / length).toFloat() }
    }
}
