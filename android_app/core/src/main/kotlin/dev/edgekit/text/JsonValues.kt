package dev.edgekit.text

import dev.edgekit.InputException
import kotlinx.serialization.SerializationException
import kotlinx.serialization.json.Json
import kotlinx.serialization.json.JsonArray
import kotlinx.serialization.json.JsonElement
import kotlinx.serialization.json.JsonNull
import kotlinx.serialization.json.JsonObject
import kotlinx.serialization.json.JsonPrimitive
import kotlinx.serialization.json.JsonUnquotedLiteral

private inline fun <T> reading(name: String, work: () -> T): T = try {
    work()
} catch (error: SerializationException) {
    throw InputException("$name is not JSON: ${error.message?.substringBefore('\n')}.", error)
} catch (error: StackOverflowError) {
    throw InputException("$name is nested too deeply.", error)
}

internal fun parsed(text: String, name: String): JsonElement = reading(name) { Json.parseToJsonElement(text) }

/** Returns a caller's JSON as it was written, once it is known to be one value, which cannot add keys to a request. */
internal fun verbatim(text: String, name: String): JsonElement =
    if (parsed(text, name) is JsonNull) throw InputException("$name is null.") else JsonUnquotedLiteral(text)

internal fun primitiveOf(value: Any?, name: String): JsonPrimitive = when {
    value == null -> JsonNull
    value is String -> JsonPrimitive(value)
    value is Boolean -> JsonPrimitive(value)
    value is Number && value.toDouble().isFinite() -> JsonPrimitive(value)
    value is Number -> throw InputException("$name must be finite, not $value.")
    else -> throw InputException("$name must be a Boolean, a number or a string.")
}

internal fun jsonOf(ids: IntArray) = JsonArray(ids.map(::JsonPrimitive))

internal fun plainValues(arguments: JsonElement): Map<String, Any?> = reading("argumentsJson") {
    (arguments as? JsonObject ?: throw InputException("argumentsJson is not an object.")).mapValues { plain(it.value) }
}

private fun plain(value: JsonElement): Any? = when (value) {
    is JsonObject -> plainValues(value)
    is JsonArray -> value.map(::plain)
    is JsonNull -> null
    is JsonPrimitive -> if (value.isString) value.content else literal(value.content)
}

private fun literal(text: String): Any = text.toBooleanStrictOrNull() ?: text.toLongOrNull()
    ?: text.toBigIntegerOrNull() ?: text.toDoubleOrNull() ?: throw SerializationException("$text is no value")
