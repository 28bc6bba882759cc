package dev.edgekit.tokenizer

import java.util.UUID

/** A model writes these into its replies, which come back as messages. */
private val REASONING_TAGS = setOf("<think>", "</think>")

/**
 * Keeps a user's text from spelling the tokens that open and close turns: the special ones, and any other added token
 * that [markup] spells. Here they go by spellings that nobody can guess, which [marked] puts into a format's own text.
 */
internal class ControlTokens(private val tokenizer: Tokenizer, markup: String) {
    private val controls = tokenizer.addedTokens.filter {
        it.content.isNotBlank() && (it.special || (it.content in markup && it.content !in REASONING_TAGS))
    }.associateBy { it.content }
    private val spellings = controls.values.associate { it.id to it.content }
    private val secret = UUID.randomUUID().toString()
    private val pattern = Regex(
        controls.keys.sortedByDescending { it.length }.joinToString("|", transform = Regex::escape).ifEmpty { "(?!)" }
    )

    // While the text is split, a marked token has a negative id, to tell it from one that merges arrive at.
    private val finder = tokenizer.finderOf(
        tokenizer.addedTokens.map {
            if (it.content in controls) it.copy(id = it.id.inv(), content = marked(it.content)) else it
        }
    )

    fun marked(ownText: String): String =
        pattern.replace(ownText) { "\uFDD0$secret${controls.getValue(it.value).id}\uFDD1" }

    fun firstIn(ownText: String): Int? = pattern.find(ownText)?.let { controls.getValue(it.value).id }

    fun encode(text: String): IntArray = tokenizer.encode(text, finder = finder).flatMap { id ->
        val spelled = spellings[id]?.takeIf { it in text }
        when {
            id < 0 -> listOf(id.inv())
            spelled == null -> listOf(id)
            else -> spelled.mapNotNull { tokenizer.idOf("$it") } - id
        }
    }.toIntArray()
}
