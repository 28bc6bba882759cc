package dev.edgekit.tokenizer

import dev.edgekit.BundleException
import dev.edgekit.bundle.json
import dev.edgekit.bundle.readingFiles
import dev.edgekit.requireBundle
import dev.edgekit.requireInput
import java.io.File
import kotlinx.serialization.json.decodeFromStream
import kotlinx.serialization.json.int

private const val MAX_BYTES = 128 shl 20

/** Runs a tokenizer.json as `tokenizers` does, in plain Kotlin. It refuses any stage that it does not know. */
internal class Tokenizer(definition: Definition, decodes: Boolean) {
    private val normalizers = stages(definition.normalizer).map(::normalizer)
    private val preTokenizers = stages(definition.preTokenizer).map(::preTokenizer)
    private val decoders =
        if (decodes) stages(definition.decoder ?: unsupported("no decoder")).map(::decoder) else emptyList()
    private val templates = stages(definition.postProcessor).filter { it.type != "ByteLevel" }.map(::template)
    private val model = when (definition.model.type) {
        "BPE" -> Bpe(definition.model)
        "WordPiece" -> WordPiece(definition.model)
        else -> unsupported("the model ${definition.model.type}")
    }
    val addedTokens = definition.addedTokens
    private val ownFinder = finderOf(addedTokens)
    private val spellings = HashMap<Int, String>().apply {
        model.vocab.forEach { (token, id) -> put(id, token) }
        for (token in definition.addedTokens) {
            if (token.special) {
                remove(token.id)
            } else {
                put(
                    token.id,
                    token.content.let {
                        if (token.normalized) normalize(it) else it
                    }
                )
            }
        }
    }

    /** Some added tokens are looked for before the text is normalized, and some after. */
    class Finder(val raw: AddedTokens, val normalized: AddedTokens)

    fun finderOf(tokens: List<AddedToken>) = Finder(
        AddedTokens(tokens.filterNot { it.normalized }) { it },
        AddedTokens(tokens.filter { it.normalized }, ::normalize)
    )

    fun idOf(spelling: String): Int? = model.vocab[spelling]

    fun encode(text: String, addSpecialTokens: Boolean = false, finder: Finder = ownFinder): IntArray {
        requireInput(Charsets.UTF_8.newEncoder().canEncode(text)) { "The text has half of a surrogate pair." }
        val ids = ArrayList<Int>()
        finder.raw.split(Piece(text, isFirst = true), ids) { raw ->
            finder.normalized.split(raw.with(normalize(raw.text)), ids) { piece ->
                val words = preTokenizers.fold(listOf(piece)) { pieces, stage -> pieces.flatMap(stage) }
                words.forEach { ids += model.encode(it.text) }
            }
        }
        return (if (addSpecialTokens) templates.fold(ids.toList()) { inner, wrap -> wrap(inner) } else ids).toIntArray()
    }

    /** Without the special tokens. */
    fun decode(ids: List<Int>): String =
        decoders.fold(ids.mapNotNull(spellings::get)) { tokens, stage -> stage(tokens) }.joinToString("")

    private fun normalize(text: String) = normalizers.fold(text) { before, stage -> stage(before) }

    private fun stages(root: Stage?) = root?.flattened().orEmpty()

    private fun template(stage: Stage): (List<Int>) -> List<Int> {
        if (stage.type == "BertProcessing" || stage.type == "RobertaProcessing") {
            val (first, last) = listOf(stage.cls, stage.sep).map { requireNotNull(it.getOrNull(1)).int }
            return { ids -> listOf(first) + ids + last }
        }
        if (stage.type != "TemplateProcessing") unsupported("the post-processor ${stage.type}")
        val items = stage.single.map { item ->
            item["SpecialToken"]?.let { requireNotNull(stage.specialTokens[it.id]) { "${it.id} has no ids" }.ids }
        }
        return { ids -> items.flatMap { it ?: ids } }
    }

    companion object {
        fun read(file: File, decodes: Boolean = true): Tokenizer = readingFiles(file) {
            requireBundle(file.length() <= MAX_BYTES) { "$file is over ${MAX_BYTES shr 20} MB." }
            try {
                Tokenizer(file.inputStream().use { json.decodeFromStream<Definition>(it) }, decodes)
            } catch (error: IllegalArgumentException) {
                throw BundleException(
                    "$file is not a BPE or WordPiece tokenizer: ${error.message?.substringBefore('\n')}",
                    error
                )
            } catch (error: StackOverflowError) {
                throw BundleException("$file is nested too deeply.", error)
            }
        }
    }
}
