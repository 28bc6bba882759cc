package dev.edgekit.text

import dev.edgekit.requireInput
import dev.edgekit.tokenizer.AddedToken

private val NONCHARACTERS = '\uFDD0'..'\uFDEF'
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

/**
 * Ends a text before the first stop string, and holds back what may become one.
 *
 * A reply's text leaves out special tokens. Those that a stop string spells pass through here as one noncharacter each,
 * which is matched and never shown.
 */
internal class StopStrings(given: List<String>, addedTokens: List<AddedToken> = emptyList()) {
    private val named = addedTokens.filter { token -> token.special && given.any { token.content in it } }
        .sortedByDescending { it.content.length }
    private val marks = named.zip(NONCHARACTERS) { token, mark -> token.id to "$mark" }.toMap()
    private val stops = given + given.map { stop ->
        named.fold(stop) { text, token -> text.replace(token.content, marks[token.id] ?: token.content) }
    }
    private var held = ""
    var stopped = false
        private set

    init {
        requireInput(named.size == marks.size) { "Stop strings can spell at most ${marks.size} special tokens." }
    }

    /** [piece] is the text that [token] added. */
    fun push(piece: String, token: Int = -1): String {
        if (stopped) return ""
        val text = held + piece + marks[token].orEmpty()
        val found = text.indexOfAny(stops)
        stopped = found >= 0
        val undecided = text.indices.firstOrNull { start -> stops.any { it.startsWith(text.drop(start)) } }
        val cut = if (stopped) found else undecided ?: text.length
        held = if (stopped) "" else text.drop(cut)
        return unmarked(text.take(cut))
    }

    fun flush(): String = unmarked(held)

    private fun unmarked(text: String) = marks.values.fold(text) { rest, mark -> rest.replace(mark, "") }
}
