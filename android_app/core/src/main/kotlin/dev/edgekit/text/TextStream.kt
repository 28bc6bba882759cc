package dev.edgekit.text

private const val INCOMPLETE = '\uFFFD' // What a decoder makes of the first bytes of a character.

/** From tokens, one at a time, to pieces of text that never need taking back. */
internal class Detokenizer(private val decode: (List<Int>) -> String, context: List<Int>) {
    // SentencePiece drops the space that starts a text, so some earlier text always leads.
    private var lead = context
    private var leadText = decode(context)
    private var pending = emptyList<Int>()

    fun push(token: Int): String {
        pending = pending + token
        val text = pendingText()
        if (text.isEmpty() || text.endsWith(INCOMPLETE)) return ""
        val alone = decode(pending)
        lead = if (alone.isEmpty()) lead + pending else pending
        leadText = alone.ifEmpty { leadText + text }
        pending = emptyList()
        return text
    }

    /** What was held back, without a last character that the end cut in two. */
    fun flush(): String = pendingText().trimEnd(INCOMPLETE)

    private fun pendingText(): String {
        val text = decode(lead + pending)
        // A stray byte spoils a whole run of byte tokens.
        return if (text.startsWith(leadText)) text.drop(leadText.length) else decode(pending)
    }
}

/** Ends a text before the first stop string, and holds back what may become one. */
internal class StopStrings(private val stops: List<String>) {
    var held = ""
        private set
    var stopped = false
        private set

    fun push(piece: String): String {
        if (stopped) return ""
        val text = held + piece
        val found = text.indexOfAny(stops)
        stopped = found >= 0
        val undecided = text.indices.firstOrNull { start -> stops.any { it.startsWith(text.drop(start)) } }
        val cut = if (stopped) found else undecided ?: text.length
        held = if (stopped) "" else text.drop(cut)
        return text.take(cut)
    }
}
