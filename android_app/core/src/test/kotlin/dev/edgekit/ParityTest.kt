package dev.edgekit

import dev.edgekit.bundle.json
import kotlin.test.Test
import kotlin.test.assertEquals
import kotlinx.serialization.Serializable
import kotlinx.serialization.json.JsonObject
import kotlinx.serialization.json.jsonObject

/** The requests of tests/support/parity.py, through the typed options and as OpenAI's JSON. */
class ParityTest {
    @Serializable
    private class Function(val name: String, val arguments: String)

    @Serializable
    private class EarlierCall(val id: String, val function: Function)

    @Serializable
    private class Turn(
        val role: String,
        val content: String,
        val reasoningContent: String = "",
        val toolCalls: List<EarlierCall> = emptyList(),
        val toolCallId: String? = null
    ) {
        fun typed(): Message {
            val calls = toolCalls.map { ToolCall(it.id, it.function.name, it.function.arguments) }
            return Message(Role.valueOf(role.uppercase()), content, emptyList(), reasoningContent, calls, toolCallId)
        }
    }

    @Serializable
    private class Definition(val name: String, val description: String, val parameters: JsonObject)

    @Serializable
    private class Offered(val function: Definition)

    @Serializable
    private class Request(
        val prompt: List<Turn>,
        val maxTokens: Int,
        val templateVariables: Map<String, Boolean>,
        val temperature: Double,
        val topK: Int? = null,
        val topP: Double? = null,
        val minP: Double? = null,
        val repetitionPenalty: Double? = null,
        val presencePenalty: Double? = null,
        val frequencyPenalty: Double? = null,
        val seed: ULong? = null,
        val logitBias: Map<Int, Double> = emptyMap(),
        val stop: List<String> = emptyList(),
        val ignoreEos: Boolean = false,
        val continueFinalMessage: Boolean = false,
        val jsonSchema: JsonObject? = null,
        val regex: String? = null,
        val grammar: String? = null,
        val tools: List<Offered> = emptyList(),
        val toolChoice: String = "auto",
        val parallelToolCalls: Boolean = true
    ) {
        fun options() = GenerateOptions(
            maxTokens, temperature, topK, topP, minP, repetitionPenalty, seed?.toLong(), stop, ignoreEos,
            presencePenalty = presencePenalty,
            frequencyPenalty = frequencyPenalty,
            jsonSchema = jsonSchema?.toString(),
            regex = regex,
            grammar = grammar,
            tools = tools.map { it.function }.map { Tool(it.name, it.description, "${it.parameters}") },
            toolChoice = toolChoice,
            parallelToolCalls = parallelToolCalls,
            logitBias = logitBias,
            continueFinalMessage = continueFinalMessage,
            templateVariables = templateVariables
        )
    }

    @Serializable
    private data class Called(val name: String, val arguments: JsonObject)

    @Serializable
    private data class Answer(
        val promptTokenIds: List<Int>,
        val tokenIds: List<Int>,
        val text: String,
        val reasoning: String,
        val finishReason: String,
        val toolCalls: List<Called>
    )

    @Serializable
    private class Case(
        val name: String,
        val request: Request,
        val chat: JsonObject,
        val hasDraft: Boolean,
        val reply: Answer
    )

    @Serializable
    private class Said(val content: String? = null)

    @Serializable
    private class Choice(val message: Said? = null, val delta: Said? = null, val finishReason: String? = null)

    @Serializable
    private class Completion(val choices: List<Choice>)

    private fun answerOf(reply: Reply) = with(reply) {
        val calls = toolCalls.map { Called(it.name, json.parseToJsonElement(it.argumentsJson).jsonObject) }
        Answer(promptTokenIds, tokenIds, text, reasoning, finishReason.name.lowercase(), calls)
    }

    @Test
    fun `all 50 replies are Python's, and their pieces add up to them`() {
        val all = cases<Case>("parity/cases")
        assertEquals(50, all.size)
        for ((hasDraft, cases) in all.groupBy { it.hasDraft }) {
            val options = LoadOptions(draft = ModelBundle.open(vector("parity/draft")).takeIf { hasDraft })
            Edgekit.load(vector("parity/model"), options).use { model -> cases.forEach { check(model, it) } }
        }
    }

    @Test
    fun `OpenAI's JSON gives the same text, whole and in chunks`() = Edgekit.load(vector("parity/model")).use { model ->
        fun choicesOf(text: String) = json.decodeFromString<Completion>(text).choices

        for (case in cases<Case>("parity/cases").filterNot { it.hasDraft }) {
            val pieces = ArrayList<Choice>()
            val whole = choicesOf(model.chat("${case.chat}") { pieces += choicesOf(it) }).single()
            val found = listOf(whole.message?.content.orEmpty(), pieces.joinToString("") { it.delta?.content ?: "" })
            assertEquals(List(2) { case.reply.text }, found, case.name)
            assertEquals(case.reply.finishReason, whole.finishReason, case.name)
        }
    }

    private fun check(model: TextModel, case: Case) {
        val (text, reasoning, ids) = Triple(StringBuilder(), StringBuilder(), ArrayList<Int>())
        val options = case.request.options().apply {
            onReasoning = TextListener(reasoning::append)
            onToken = TokenListener { id, _ -> ids += id }
        }
        val reply = model.generate(case.request.prompt.map(Turn::typed), options, text::append)
        assertEquals(case.reply, answerOf(reply), case.name)
        assertEquals(case.reply, case.reply.copy(tokenIds = ids, text = "$text", reasoning = "$reasoning"), case.name)
    }
}
