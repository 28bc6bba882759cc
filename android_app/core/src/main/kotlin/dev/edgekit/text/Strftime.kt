package dev.edgekit.text

import dev.edgekit.BundleException
import java.time.LocalDateTime
import java.time.format.DateTimeFormatter
import java.util.Locale

private val PATTERNS = mapOf(
    "%Y" to "yyyy", "%y" to "yy", "%m" to "MM", "%B" to "MMMM", "%b" to "MMM", "%d" to "dd", "%-d" to "d",
    "%A" to "EEEE", "%a" to "EEE", "%H" to "HH", "%M" to "mm", "%S" to "ss", "%%" to "'%'"
)

/** In English, as the models were trained, whatever the phone's language. */
internal fun strftime(format: String, time: LocalDateTime): String = format.replace(Regex("%-?.?")) {
    val pattern = PATTERNS[it.value] ?: throw BundleException("The chat format's date needs ${it.value}.")
    time.format(DateTimeFormatter.ofPattern(pattern, Locale.US))
}
