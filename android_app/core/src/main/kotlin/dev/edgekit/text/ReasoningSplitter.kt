package dev.edgekit.text

internal class ReasoningTags(val open: String, val close: String)

/** Those of most families, of Gemma 4, and of Ministral. */
internal val KNOWN_TAGS = listOf(
    ReasoningTags("<think>", "</think>"),
    ReasoningTags("<|channel>thought", "<channel|>"),
    ReasoningTags("[THINK]", "[/THINK]")
)

/** Tells reasoning from the answer, as Python's does. [tags] are those that the model knows. */
internal class ReasoningSplitter(tags: ReasoningTags?, promptEnd: String) {
    private val open = tags?.open.orEmpty()
    private val close = tags?.close.orEmpty()

    private enum class Phase { START, REASONING, GAP, ANSWER }

    private var phase = when {
        tags == null -> Phase.ANSWER
        promptEnd.trimEnd().endsWith(open) -> Phase.REASONING
        else -> Phase.START
    }
    private var held = ""
    private var hasBegun = false

    /** The reasoning and the answer that are now safe to show. */
    fun push(piece: String): Pair<String, String> {
        var text = held + piece
        held = ""
        if (phase == Phase.START) text = afterOpening(text)
        val (thought, rest) = if (phase == Phase.REASONING) thought(text) else "" to text
        val answer = if (phase == Phase.GAP) rest.trimStart('\n') else rest
        if (answer.isNotEmpty()) phase = Phase.ANSWER
        return thought to answer
    }

    fun flush(): Pair<String, String> = if (phase == Phase.REASONING) held.trimEnd() to "" else "" to held

    private fun afterOpening(text: String): String {
        val bare = text.trimStart()
        if (bare.startsWith(open)) {
            phase = Phase.REASONING
            return bare.removePrefix(open)
        }
        if (!open.startsWith(bare)) return text
        held = text
        return ""
    }

    /** It holds back what may become the closing tag, and the spaces before that. */
    private fun thought(given: String): Pair<String, String> {
        val text = if (hasBegun) given else given.trimStart()
        if (close in text) {
            phase = Phase.GAP
            return text.substringBefore(close).trimEnd() to text.substringAfter(close)
        }
        val begun = close.indices.last { text.endsWith(close.take(it)) }
        val thought = text.dropLast(begun).trimEnd()
        held = text.drop(thought.length)
        hasBegun = hasBegun || thought.isNotEmpty()
        return thought to ""
    }
}
