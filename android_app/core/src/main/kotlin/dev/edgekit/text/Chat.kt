package dev.edgekit.text

import dev.edgekit.BundleException
import dev.edgekit.ContextOverflowException
import dev.edgekit.InputException
import dev.edgekit.Message
import dev.edgekit.Picture
import dev.edgekit.Role
import dev.edgekit.bundle.ChatFormat
import dev.edgekit.bundle.Text
import dev.edgekit.bundle.Tiling
import dev.edgekit.requireBundle
import dev.edgekit.requireInput
import dev.edgekit.tokenizer.ControlTokens
import dev.edgekit.tokenizer.Tokenizer
import dev.edgekit.vision.cut
import dev.edgekit.vision.tilesFor

/** All that goes into a prompt besides the messages. */
private fun markupOf(text: Text): String = buildList {
    for (format in listOfNotNull(text.chatFormat) + text.chatVariants.values) {
        format.run {
            addAll(listOfNotNull(startToSystem, systemToUser, startToUser))
            addAll(listOfNotNull(userToAssistant, assistantToUser, userToReply))
        }
    }
    text.tiling?.run {
        addAll(listOf(imageToken, boundaryToken, overviewToken))
        for (row in 1..maxTiles) for (column in 1..maxTiles) add("<row_${row}_col_$column>")
    }
}.joinToString("\n")

/** From messages to a prompt, by the manifest's chat format. Whatever the messages spell stays plain text. */
internal class Chat(private val text: Text, tokenizer: Tokenizer, private val context: Int) {
    private val controls = ControlTokens(tokenizer, markupOf(text))
    private val afterReply = text.chatFormat?.assistantToUser.orEmpty()

    /** What the format puts after a reply ends one too: its first control token, or failing that its text. */
    val stopIds = text.stopIds + setOfNotNull(controls.firstIn(afterReply))
    val stopText = afterReply.trimEnd().takeIf { it.isNotEmpty() && controls.firstIn(it) == null }

    fun prompt(messages: List<Message>, tiles: Int?, thinking: Boolean? = null): Prompt {
        val format = formatFor(thinking)
        val pictures = messages.flatMap { it.pictures }
        val tiling = text.tiling
        if (tiling == null) {
            requireInput(pictures.isEmpty() && tiles == null) { "This model takes no pictures." }
            return Prompt(controls.encode(render(format, messages)), isChat = true)
        }
        requireInput(tiles == null || tiles in 1..tiling.maxTiles) {
            "This model takes 1 to ${tiling.maxTiles} tiles, not $tiles."
        }
        return pictured(render(format, messages).split(controls.marked(tiling.imageToken)), pictures, tiling, tiles)
    }

    /** The tokens that every conversation shares if it begins with these messages, and goes on with the user's. */
    fun sharedStart(opening: List<Message>, thinking: Boolean?): IntArray {
        requireInput(opening.all { it.pictures.isEmpty() }) { "A state with pictures cannot be saved." }
        val prompts = listOf("A", "1", " ", "\n\nA").map {
            prompt(opening + Message(Role.USER, it), null, thinking).ids
        }
        val first = prompts[0]
        return first.copyOf(first.indices.first { at -> prompts.any { it.getOrNull(at) != first[at] } })
    }

    private fun formatFor(thinking: Boolean?): ChatFormat {
        val usual = text.chatFormat ?: throw BundleException(
            if (text.chatTemplate == null) {
                "This model has no chat template. Give it raw text."
            } else {
                "This model's chat template needs Jinja, which the Kotlin runtime lacks. Give it raw text."
            }
        )
        if (thinking == null) return usual
        return text.chatVariants[if (thinking) "thinking" else "no_thinking"]
            ?: throw InputException("This bundle's chat format has no switch for thinking.")
    }

    private fun render(format: ChatFormat, messages: List<Message>) =
        ChatWriter(controls::marked, text.tiling?.imageToken.orEmpty()).write(format, messages)

    private fun pictured(passages: List<String>, pictures: List<Picture>, tiling: Tiling, across: Int?): Prompt {
        requireBundle(passages.size == pictures.size + 1) { "${tiling.imageToken} is no token of its own." }
        val written = StringBuilder(passages[0])
        val tiles = ArrayList<Picture>()
        for ((picture, passage) in pictures.zip(passages.drop(1))) {
            val tiled = cut(picture, tiling, across ?: tilesFor(picture, tiling))
            written.append(controls.marked(tiled.text)).append(passage)
            tiles += tiled.tiles
            val least = tiles.size * tiling.tokensPerTile
            if (least > context) throw ContextOverflowException(least, context)
        }
        val ids = controls.encode(written.toString())
        requireBundle(ids.count { it == tiling.imageTokenId } == tiles.size * tiling.tokensPerTile) {
            "The tokenizer does not keep ${tiling.imageToken} as one token."
        }
        val tileKeys = tiles.map { it.digest() or Long.MIN_VALUE }
        var slot = 0
        val keys = LongArray(ids.size) {
            if (ids[it] == tiling.imageTokenId) tileKeys[slot++ / tiling.tokensPerTile] else ids[it].toLong()
        }
        return Prompt(ids, keys, tileKeys.zip(tiles).toMap(), isChat = true)
    }
}
