package dev.edgekit.text

import dev.edgekit.Frame
import dev.edgekit.GenerateOptions
import dev.edgekit.Message
import dev.edgekit.Picture
import dev.edgekit.Tool
import dev.edgekit.binding.Work
import dev.edgekit.requireInput
import java.io.File
import kotlinx.serialization.json.JsonArray
import kotlinx.serialization.json.JsonElement
import kotlinx.serialization.json.JsonObject
import kotlinx.serialization.json.JsonObjectBuilder
import kotlinx.serialization.json.JsonPrimitive
import kotlinx.serialization.json.addJsonObject
import kotlinx.serialization.json.buildJsonObject
import kotlinx.serialization.json.put
import kotlinx.serialization.json.putJsonArray
import kotlinx.serialization.json.putJsonObject

// From the typed options to the JSON of the library's jobs, which checks every value.

internal fun workOf(kind: String, fill: JsonObjectBuilder.() -> Unit) = Work(kind, buildJsonObject(fill).toString())

internal class Prompt private constructor(val value: JsonElement, val pictures: List<Picture> = emptyList()) {
    constructor(text: String) : this(JsonPrimitive(text))

    constructor(ids: IntArray) : this(jsonOf(ids))

    constructor(messages: List<Message>) : this(JsonArray(messages.map(::jsonOf)), messages.flatMap { it.pictures })
}

internal fun replyWork(prompt: Prompt, options: GenerateOptions): Work {
    val request = buildJsonObject {
        put("prompt", prompt.value)
        putSampling(options)
        putLimits(options)
        putFraming(options.tools, options.templateVariables, options.thinking)
        put("tool_choice", options.toolChoice)
        put("parallel_tool_calls", options.parallelToolCalls)
        put("continue_final_message", options.continueFinalMessage)
        put("raw", options.raw)
        put("tiles", options.tiles)
        put("logprobs", options.logprobs)
        put("cache_salt", options.cacheSalt)
        put("reuse", options.reuse.name.lowercase())
    }
    return Work("generate", request.toString(), prompt.pictures.map { Frame(it) })
}

internal fun savingWork(file: File, opening: Prompt?, framing: JsonObjectBuilder.() -> Unit): Work {
    requireInput(opening?.pictures.isNullOrEmpty()) { "A state with pictures cannot be saved." }
    val request = buildJsonObject {
        opening?.let { put("prompt", it.value) }
        framing()
    }
    return Work("save_state", request.toString(), file = file)
}

private fun JsonObjectBuilder.putSampling(options: GenerateOptions) = with(options) {
    put("temperature", primitiveOf(temperature, "temperature"))
    put("top_k", topK)
    put("top_p", primitiveOf(topP, "topP"))
    put("min_p", primitiveOf(minP, "minP"))
    put("repetition_penalty", primitiveOf(repetitionPenalty, "repetitionPenalty"))
    put("presence_penalty", primitiveOf(presencePenalty, "presencePenalty"))
    put("frequency_penalty", primitiveOf(frequencyPenalty, "frequencyPenalty"))
    seed?.let { put("seed", JsonPrimitive(it.toULong())) }
    putJsonObject("logit_bias") { logitBias.forEach { (id, bias) -> put("$id", primitiveOf(bias, "logitBias")) } }
}

private fun JsonObjectBuilder.putLimits(options: GenerateOptions) = with(options) {
    put("max_tokens", maxTokens)
    put("stop", JsonArray(stop.map(::JsonPrimitive)))
    put("ignore_eos", ignoreEos)
    jsonSchema?.let { put("json_schema", verbatim(it, "jsonSchema")) }
    put("regex", regex)
    put("grammar", grammar)
}

/** What the chat template gets besides the messages. */
internal fun JsonObjectBuilder.putFraming(tools: List<Tool>, variables: Map<String, Any>, thinking: Boolean?) {
    put("tools", JsonArray(tools.map(::jsonOf)))
    putJsonObject("template_variables") {
        variables.forEach { (name, value) -> put(name, primitiveOf(value, "The template variable $name")) }
        thinking?.let { put("enable_thinking", it) }
    }
}

private fun jsonOf(tool: Tool): JsonObject = buildJsonObject {
    put("name", tool.name)
    put("description", tool.description)
    tool.parameters?.let { put("parameters", verbatim(it, "The schema of the tool ${tool.name}")) }
    put("strict", tool.strict)
}

/** A template may ask whether a message has a key, so one without a value is left out. */
private fun jsonOf(message: Message): JsonObject = buildJsonObject {
    put("role", message.role.name.lowercase())
    put("content", if (message.pictures.isEmpty()) JsonPrimitive(message.content) else partsOf(message))
    if (message.reasoning.isNotEmpty()) put("reasoning_content", message.reasoning)
    message.toolCallId?.let { put("tool_call_id", it) }
    if (message.toolCalls.isEmpty()) return@buildJsonObject
    putJsonArray("tool_calls") {
        for (call in message.toolCalls) {
            addJsonObject {
                put("id", call.id)
                putJsonObject("function") {
                    put("name", call.name)
                    put("arguments", call.argumentsJson)
                }
            }
        }
    }
}

private fun partsOf(message: Message): JsonArray {
    val parts = message.pictures.map { mapOf("type" to "image") } + mapOf("type" to "text", "text" to message.content)
    return JsonArray(parts.map { part -> JsonObject(part.mapValues { JsonPrimitive(it.value) }) })
}
