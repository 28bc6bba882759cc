package dev.edgekit

import kotlin.random.Random

private val SCALAR = Regex(""""(\\.|[^"\\]){0,200}"|-?[0-9.]+|true|false|null""")
private val OTHERS = listOf("0", "-1", "3", "99999999", "1e99", "null", "true", "\"\"", "\"x\"", "[]", "{}", "")

/** Replaces one key or value among the first [within] characters of a JSON text. */
internal fun damaged(whole: String, within: Int, random: Random): String =
    whole.replaceRange(SCALAR.findAll(whole.take(within)).toList().random(random).range, OTHERS.random(random))

/** Any exception but the library's own fails the test. */
internal fun survives(work: () -> Any): Boolean = try {
    work()
    true
} catch (_: EdgekitException) {
    false
}
