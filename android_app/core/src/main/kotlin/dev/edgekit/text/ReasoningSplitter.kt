package dev.edgekit.text

internal const val OPEN_REASONING = "<think>"
internal const val CLOSE_REASONING = "</think>"

/** Tells reasoning from the answer, as Python's does. [reasons] says whether the model knows the tags. */
internal class ReasoningSplitter(reasons: Boolean, promptEnd: String) {
    private enum class Phase { START, REASONING, GAP, ANSWER }

    private var phase = when {
        !reasons -> Phase.ANSWER
        promptEnd.trimEnd().endsWith(OPEN_REASONING) -> Phase.REASONING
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
        if (bare.startsWith(OPEN_REASONING)) {
            phase = Phase.REASONING
            return bare.removePrefix(OPEN_REASONING)
        }
        if (!OPEN_REASONING.startsWith(bare)) return text
        held = text
        return ""
    }

    /** It holds back what may become the closing tag, and the spaces before that. */
    private fun thought(given: String): Pair<String, String> {
        val text = if (hasBegun) given else given.trimStart()
        if (CLOSE_REASONING in text) {
            phase = Phase.GAP
            return text.substringBefore(CLOSE_REASONING).trimEnd() to text.substringAfter(CLOSE_REASONING)
        }
        val begun = CLOSE_REASONING.indices.last { text.endsWith(CLOSE_REASONING.take(it)) }
        val thought = text.dropLast(begun).trimEnd()
        held = text.drop(thought.length)
        hasBegun = hasBegun || thought.isNotEmpty()
        return thought to ""
    }
}
