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

/** No more of a text is tokenized at once than this for each token that fits. */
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

    /**
     * A text past [maxTokens] is embedded in windows, which are averaged by their lengths. With [truncate] true only
     * its start is embedded, and with false it is refused.
     */
    @JvmOverloads
    public fun embed(text: String, promptName: String? = null, truncate: Boolean? = null): FloatArray =
        embed(listOf(text), promptName, truncate)[0]

    @JvmOverloads
    public fun embed(texts: List<String>, promptName: String? = null, truncate: Boolean? = null): List<FloatArray> =
        gate.call {
            val prompt = (promptName ?: record.defaultPrompt)?.let {
                prompts[it] ?: throw InputException("This model has no prompt named $it. It has ${prompts.keys}.")
            }.orEmpty()
            val opening = encoded(prompt).dropLast(ends)
            val skipped = if (prompt.isEmpty() || record.poolsPrompt) 0 else opening.size
            texts.mapIndexed { index, text -> tokensOf(index, text, prompt, opening, truncate) }
                .map { averaged(it, skipped) }
        }

    /** A text's token ids. Each window has the head, a run of the body, and the tail. */
    private class Tokens(val head: List<Int>, val body: List<Int>, val tail: List<Int>)

    private fun encoded(text: String, marked: Boolean = true) =
        tokenizer.encode(if (record.lowersCase) text.lowercase() else text, addSpecialTokens = marked).asList()

    /** [opening] has the ids of the prompt alone, with the special ones before it. */
    private fun tokensOf(index: Int, text: String, prompt: String, opening: List<Int>, truncate: Boolean?): Tokens {
        val passages = passagesOf(text, MOST_CHARACTERS_PER_TOKEN * maxTokens)
        val (ids, tail) = encoded(prompt + passages[0]).let { it.dropLast(ends) to it.takeLast(ends) }
        val most = maxTokens - ends
        if (truncate == true || (ids.size <= most && passages.size == 1)) {
            return Tokens(emptyList(), ids.take(most), tail)
        }
        requireInput(truncate == null) {
            "The text at index $index is over this model's $maxTokens tokens. " +
                "Leave out truncate to embed all of it, or pass truncate = true to embed only its start."
        }
        // The prompt's last token may have merged with the text's first.
        val head = opening.zip(ids).takeWhile { (alone, joined) -> alone == joined }.size
        requireInput(head < most) { "The prompt leaves no room in this model's $maxTokens tokens." }
        return Tokens(ids.take(head), ids.drop(head) + passages.drop(1).flatMap { encoded(it, marked = false) }, tail)
    }

    private fun averaged(tokens: Tokens, skipped: Int): FloatArray {
        val room = maxOf(maxTokens - tokens.head.size - ends, 1)
        val total = DoubleArray(size)
        for (run in tokens.body.chunked(room).ifEmpty { listOf(emptyList<Int>()) }) {
            val ids = tokens.head + run + tokens.tail
            val vector = pooled(statesOf(ids), minOf(skipped, ids.size - 1) until ids.size)
            if (run.size == tokens.body.size) return vector
            for (column in total.indices) total[column] += vector[column].toDouble() * run.size / tokens.body.size
        }
        return normalised(FloatArray(size) { total[it].toFloat() })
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
        return normalised(vector)
    }

    private fun normalised(vector: FloatArray): FloatArray {
        if (!record.normalises) return vector
        val length = maxOf(sqrt(vector.sumOf { it.toDouble() * it }), 1e-12)
        return FloatArray(size) { (vector[it] / length).toFloat() }
    }
}

/** Cuts a text before spaces where it has any, so that its words keep their tokens. Python counts code points. */
private fun passagesOf(text: String, most: Int): List<String> = buildList {
    var start = 0
    var left = text.codePointCount(0, text.length)
    while (left > most) {
        val (middle, limit) = text.offsetByCodePoints(start, most / 2) to text.offsetByCodePoints(start, most)
        val end = (limit - 1 downTo middle).find { text[it] == ' ' } ?: limit
        add(text.substring(start, end))
        left -= text.codePointCount(start, end)
        start = end
    }
    add(text.substring(start))
}
