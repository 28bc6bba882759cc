package dev.edgekit.tokenizer

/** Tokens that are found in a text before it is split into words: the leftmost, and of those the longest. */
internal class AddedTokens(tokens: List<AddedToken>, spelling: (String) -> String) {
    private val byText = tokens.associateBy { spelling(it.content) } - ""

    /** By first character, longest first. */
    private val lengths = byText.keys.groupBy({
        it[0]
    }, { it.length }).mapValues { it.value.toSet().sortedDescending() }

    init {
        if (tokens.any { it.singleWord }) unsupported("single_word tokens")
    }

    /** Adds the ids of its own tokens to [ids], and hands the text between them to [between], in order. */
    fun split(piece: Piece, ids: MutableList<Int>, between: (Piece) -> Unit) {
        val text = piece.text
        var done = 0
        var at = 0
        while (at < text.length) {
            val found = lengths[text[at]]?.firstNotNullOfOrNull { length ->
                if (at + length > text.length) null else text.substring(at, at + length).takeIf { it in byText }
            }
            if (found == null) {
                at++
                continue
            }
            val token = byText.getValue(found)
            var start = at
            while (token.lstrip && start > done && text[start - 1].isUnicodeSpace()) start--
            if (start > done) between(piece.slice(done, start))
            ids += token.id
            at += found.length
            done = at
            while (token.rstrip && done < text.length && text[done].isUnicodeSpace()) done++
        }
        if (done < text.length) between(piece.slice(done, text.length))
    }
}
