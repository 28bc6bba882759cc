package dev.edgekit.tokenizer

import java.text.Normalizer

/** Cuts one word into tokens. */
internal interface WordModel {
    val vocab: Map<String, Int>

    fun encode(word: String): List<Int>
}

/** BERT's way: the longest known start, again and again. A word with an unknown piece is unknown as a whole. */
internal class WordPiece(definition: ModelDefinition) : WordModel {
    override val vocab = definition.vocab
    private val unknown = listOf(requireNotNull(vocab[definition.unkToken]) { "it has no unknown token" })
    private val prefix = definition.continuingSubwordPrefix ?: "##"
    private val longestWord = definition.maxInputCharsPerWord

    override fun encode(word: String): List<Int> {
        if (word.codePointCount(0, word.length) > longestWord) return unknown
        val ids = ArrayList<Int>()
        var start = 0
        while (start < word.length) {
            fun piece(end: Int) = (if (start > 0) prefix else "") + word.substring(start, end)
            val end = (word.length downTo start + 1).firstOrNull { piece(it) in vocab } ?: return unknown
            ids += vocab.getValue(piece(end))
            start = end
        }
        return ids
    }
}

private val UNPRINTABLE = Regex("""[\p{Cc}\p{Cf}\p{Co}\uFFFD&&[^\t\n\r]]""")
private val SPACE = translated("""\s""").toRegex()
private val ACCENT = Regex("""\p{Mn}""")
private val IDEOGRAPH = Regex(
    """[\u4E00-\u9FFF\u3400-\u4DBF\uF900-\uFAFF\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}""" +
        """\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"""
)

// U+166D was punctuation in the Unicode of the `tokenizers` library.
private const val PUNCTUATION = "\\p{P}!-/:-@\\[-`{-~\u166D"

/** A mark of punctuation, or a run of what is neither that nor a space. */
internal const val BERT_WORDS = "[$PUNCTUATION]|[^\\s$PUNCTUATION]+"

internal fun bertNormalized(given: String, stage: Stage): String {
    var text = given
    if (stage.cleanText) text = text.replace(UNPRINTABLE, "").replace(SPACE, " ")
    if (stage.handleChineseChars) text = text.replace(IDEOGRAPH, " $0 ")
    if (stage.stripAccents
        ?: stage.lowercase
    ) {
        text = Normalizer.normalize(text, Normalizer.Form.NFD).replace(ACCENT, "")
    }
    return if (stage.lowercase) lowered(text) else text
}

/** One character at a time, so that a last sigma is like any other. */
internal fun lowered(text: String) = text.replace('\u03A3', '\u03C3').lowercase()
