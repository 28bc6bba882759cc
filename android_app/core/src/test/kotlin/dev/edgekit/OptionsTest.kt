package dev.edgekit

import java.math.BigInteger
import kotlin.math.exp
import kotlin.math.ln
import kotlin.random.Random
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertNotEquals
import kotlin.test.assertTrue
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.runBlocking
import org.junit.Rule
import org.junit.rules.TemporaryFolder

/** The options that the shared requests of ParityTest do not reach. */
class OptionsTest {
    @get:Rule
    val temporary = TemporaryFolder()

    private val schema = """{"type": "object", "properties": {"n": {"enum": [2, 3]}}, "required": ["n"]}"""
    private val tool = Tool("count", "Counts.", schema)

    private fun using(options: LoadOptions = LoadOptions(), work: (TextModel) -> Unit) =
        Edgekit.load(vector("parity/model"), options).use(work)

    @Test
    fun `a flow hands over its call, and the conversation goes on from that`() = using { model ->
        lateinit var asked: Reply
        val question = listOf(Message(Role.USER, "Count."))
        val options = GenerateOptions(thinking = false, tools = listOf(tool), toolChoice = "count")
        options.parallelToolCalls = false
        options.onReply = ReplyListener { asked = it }
        assertEquals(emptyList(), runBlocking { model.stream(question, options).toList() })
        val call = asked.toolCalls.single()
        assertEquals(FinishReason.TOOL_CALLS to "count", asked.finishReason to call.name)
        assertContains(listOf<Any?>(2L, 3L), call.arguments["n"])

        options.maxTokens = 0
        val next = model.generate(question + asked.message + call.result("Done: ½"), options)
        val prompt = model.detokenize(next.promptTokenIds.toIntArray()).substringAfter("Count.")
        assertTrue("${call.arguments["n"]}}" in prompt && "Done: ½" in prompt, prompt)
    }

    @Test
    fun `arguments become plain values`() {
        val call = ToolCall("a", "f", """{"a": [1, 1.0, "1", true, null], "b": {"c": 12345678901234567890}}""")
        val long = BigInteger("12345678901234567890")
        assertEquals(mapOf("a" to listOf(1L, 1.0, "1", true, null), "b" to mapOf("c" to long)), call.arguments)
    }

    @Test
    fun `log probabilities are those of the logits`() = using { model ->
        val ids = intArrayOf(5, 6, 7)
        val row = model.logits(ids).last()
        val total = ln(row.sumOf { exp(it.toDouble()) })
        val heard = ArrayList<Double?>()
        val options = GenerateOptions(2, logprobs = 3, onToken = { _, scores -> heard += scores?.chosen })
        val reply = model.generate(ids, options)
        val top = reply.logprobs[0].top
        assertEquals(row.indices.sortedByDescending { row[it] }.take(3), top.keys.toList())
        top.forEach { (id, value) -> assertEquals(row[id] - total, value, 1e-4) }
        assertEquals<List<Double?>>(reply.logprobs.map { it.chosen }, heard)
    }

    @Test
    fun `earlier prompts are kept, apart by their salt`() = using(LoadOptions(prefixMemory = 10_000_000)) { model ->
        fun reused(first: Int, salt: String? = null, reuse: Reuse = Reuse.TOKENS) =
            model.generate(IntArray(99) { first + it }, GenerateOptions(1, cacheSalt = salt, reuse = reuse))
                .reusedTokens

        assertEquals(listOf(0, 0, 98), listOf(reused(5), reused(100), reused(5)))
        assertEquals(listOf(0, 0), listOf(reused(5, salt = "other"), reused(5, reuse = Reuse.NONE)))
    }

    @Test
    fun `the template's variables reach it, also in a saved opening with tools`() = using { model ->
        assertTrue(model.templateVariables.containsAll(setOf("mood", "enable_thinking")))
        fun promptOf(options: GenerateOptions) = model.generate("Hi", options).promptTokenIds
        assertNotEquals(promptOf(GenerateOptions(0, thinking = true)), promptOf(GenerateOptions(0, thinking = false)))

        val (file, opening) = temporary.root.resolve("é.state") to listOf(Message(Role.SYSTEM, "Be brief."))
        val variables = mapOf("mood" to 2.5)
        val saved = model.saveState(file, opening, tools = listOf(tool), templateVariables = variables)
        model.reset()
        model.loadState(file)
        val options = GenerateOptions(1, tools = listOf(tool), templateVariables = variables)
        val reply = model.generate(opening + Message(Role.USER, "Hi"), options)
        assertEquals(saved, reply.reusedTokens)
        assertTrue(model.detokenize(reply.promptTokenIds.take(saved).toIntArray()).matches(Regex("(?s)2.5.*Counts.*")))
    }

    @Test
    fun `a bad option is refused in Kotlin's words, and the model goes on`() = using { model ->
        val refused = mapOf(
            "jsonSchema is not JSON" to GenerateOptions(jsonSchema = """{}, "raw": true"""),
            "jsonSchema is null" to GenerateOptions(jsonSchema = "null"),
            "nested too deeply" to GenerateOptions(jsonSchema = "[".repeat(200_000)),
            "uniqueItems" to GenerateOptions(jsonSchema = """{"type": "array", "uniqueItems": true}"""),
            "Give jsonSchema or regex" to GenerateOptions(jsonSchema = schema, regex = "a"),
            "ignoreEos = true" to GenerateOptions(regex = "a", ignoreEos = true),
            "toolChoice needs tools" to GenerateOptions(toolChoice = "required"),
            "tool f is not JSON" to GenerateOptions(tools = listOf(Tool("f", "", "{"))),
            "topP must be finite" to GenerateOptions(topP = Double.NaN),
            "mood must be" to GenerateOptions(templateVariables = mapOf("mood" to listOf(1))),
            "weather" to GenerateOptions(templateVariables = mapOf("weather" to 1))
        )
        for ((cause, options) in refused) {
            assertContains(assertFailsWith<InputException> { model.generate("Hi", options) }.message!!, cause)
        }
        assertEquals("ab", model.generate("Hi", GenerateOptions(regex = "ab", thinking = false)).text)
    }

    @Test
    fun `any damage to a schema works or gives a typed exception`() = using { model ->
        val random = Random(0)
        val outcomes = List(100) {
            val options = GenerateOptions(2, jsonSchema = damaged(schema, schema.length, random), thinking = false)
            survives { model.generate("Hi", options) }
        }
        assertTrue(true in outcomes && false in outcomes)
    }
}
