package dev.edgekit.tokenizer

import java.text.Normalizer
import java.util.regex.Matcher
import java.util.regex.Pattern

/** A stretch of a text. Some stages treat the one that starts it differently. */
internal class Piece(val text: String, val isFirst: Boolean) {
    fun slice(start: Int, end: Int) = Piece(text.substring(start, end), isFirst && start == 0)

    fun with(changed: String) = Piece(changed, isFirst)
}

private const val GPT2_WORDS = """'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""

/** The printable character that a byte-level vocabulary writes for each byte. */
internal val BYTE_CHARACTERS: CharArray = run {
    var spare = 256
    CharArray(256) { (if (it in 33..126 || it in 161..172 || it >= 174) it else spare++).toChar() }
}

internal fun replacer(stage: Stage): (String) -> String {
    val pattern = stage.compiledPattern()
    return { pattern.matcher(it).replaceAll(Matcher.quoteReplacement(stage.content)) }
}

internal fun normalizer(stage: Stage): (String) -> String = when (stage.type) {
    "NFC", "NFD", "NFKC", "NFKD" -> { text -> Normalizer.normalize(text, Normalizer.Form.valueOf(stage.type)) }
    "Prepend" -> { text -> if (text.isEmpty()) text else stage.prepend + text }
    "Replace" -> replacer(stage)
    "Lowercase" -> ::lowered
    "BertNormalizer" -> { text -> bertNormalized(text, stage) }
    else -> unsupported("the normalizer ${stage.type}")
}

internal fun preTokenizer(stage: Stage): (Piece) -> List<Piece> = when (stage.type) {
    "Split" -> Splitter(stage.compiledPattern(), stage.behavior, stage.invert)
    "Digits" -> Splitter(translated("""\p{N}"""), if (stage.individualDigits) "Isolated" else "Contiguous")
    "BertPreTokenizer" -> Splitter(translated(BERT_WORDS), "Removed", invert = true)
    "ByteLevel" -> byteLevel(stage)
    "Metaspace" -> metaspace(stage)
    else -> unsupported("the pre-tokenizer ${stage.type}")
}

private fun byteLevel(stage: Stage): (Piece) -> List<Piece> {
    val words = if (stage.useRegex) Splitter(translated(GPT2_WORDS), "Isolated") else ::listOf
    return { piece ->
        val spaced = if (stage.addPrefixSpace && !piece.text.startsWith(' ')) piece.with(" " + piece.text) else piece
        words(spaced).map { word ->
            val bytes = word.text.toByteArray()
            word.with(String(CharArray(bytes.size) { BYTE_CHARACTERS[bytes[it].toInt() and 0xFF] }))
        }
    }
}

private fun metaspace(stage: Stage): (Piece) -> List<Piece> {
    val mark = stage.replacement
    val words = if (stage.split) Splitter(Pattern.compile(mark, Pattern.LITERAL), "MergedWithNext") else ::listOf
    return { piece ->
        val text = piece.text.replace(" ", mark)
        val prepends = stage.scheme == "always" || (stage.scheme == "first" && piece.isFirst)
        words(piece.with(if (prepends && !text.startsWith(mark)) mark + text else text))
    }
}

/** Cuts a piece into matches and the gaps between them, and then joins or drops some. */
private class Splitter(
    private val pattern: Pattern,
    private val behavior: String,
    private val invert: Boolean = false
) : (Piece) -> List<Piece> {
    private class Stretch(val start: Int, var end: Int, val matched: Boolean)

    /** By whether the stretch before, and this one, are matches. */
    private val joins: (Boolean, Boolean) -> Boolean = when (behavior) {
        "Isolated", "Removed" -> { _, _ -> false }
        "Contiguous" -> { before, next -> before == next }
        "MergedWithPrevious" -> { before, next -> !before && next }
        "MergedWithNext" -> { before, next -> before && !next }
        else -> unsupported("the splitting $behavior")
    }

    override fun invoke(piece: Piece): List<Piece> {
        val stretches = ArrayList<Stretch>()
        var at = 0
        var before = false

        fun reach(end: Int, matched: Boolean) {
            if (end == at) return
            if (at > 0 && joins(before, matched)) stretches.last().end = end else stretches += Stretch(at, end, matched)
            at = end
            before = matched
        }

        val matcher = pattern.matcher(piece.text)
        while (matcher.find()) {
            reach(matcher.start(), invert)
            reach(matcher.end(), !invert)
        }
        reach(piece.text.length, invert)
        return stretches.filterNot { it.matched && behavior == "Removed" }.map { piece.slice(it.start, it.end) }
    }
}
