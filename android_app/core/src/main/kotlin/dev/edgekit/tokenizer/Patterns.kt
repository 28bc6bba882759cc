package dev.edgekit.tokenizer

import java.util.regex.Pattern

// A JVM's \s is ASCII and Android's is not, so Unicode's White_Space is spelled out.
private const val SPACES = """\t-\r \u0085\u00A0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000"""

internal fun Char.isUnicodeSpace() = this == '\u0085' || (isWhitespace() && this !in '\u001C'..'\u001F')

internal fun Stage.compiledPattern(): Pattern = pattern["Regex"]?.let(::translated)
    ?: Pattern.compile(requireNotNull(pattern["String"]) { "$type has no pattern" }, Pattern.LITERAL)

/** From Oniguruma's dialect to what the JVM and Android both read alike. What they would not is refused. */
internal fun translated(regex: String): Pattern {
    var depth = 0
    val portable = regex.replace(Regex("""\\.|\[\^?|[\]^$.]""", RegexOption.DOT_MATCHES_ALL)) { match ->
        when (val token = match.value) {
            "[", "[^" -> token.also { depth++ }

            "]" -> token.also { depth-- }

            "\\s" -> if (depth > 0) SPACES else "[$SPACES]"

            "\\S" -> "[^$SPACES]"

            "\\d" -> "\\p{Nd}"

            "." -> if (depth > 0) token else "[^\\n]"

            "^", "$" -> if (depth > 0) token else unsupported("$token in a pattern")

            else -> if (token[1] in "rntfpP" ||
                !token[1].isLetterOrDigit()
            ) {
                token
            } else {
                unsupported("$token in a pattern")
            }
        }
    }
    return Pattern.compile(portable, Pattern.UNICODE_CASE)
}
