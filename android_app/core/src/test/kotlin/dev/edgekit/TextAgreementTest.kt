package dev.edgekit

import dev.edgekit.plan.Plan
import dev.edgekit.plan.Schedule
import dev.edgekit.text.KNOWN_TAGS
import dev.edgekit.text.ReasoningSplitter
import dev.edgekit.text.Sampler
import kotlin.math.exp
import kotlin.math.ln
import kotlin.test.Test
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable

/** Kotlin against Python, on the same bundles. */
class TextAgreementTest {
    @Serializable
    private class Turn(val role: String, val content: String, val pictures: List<String> = emptyList())

    @Serializable
    private data class Answer(val promptIds: List<Int>, val ids: List<Int>, val text: String, val reasoning: String)

    @Serializable
    private class Chat(
        val bundle: String,
        val messages: List<Turn>,
        val reply: Answer?,
        val tiles: Int? = null,
        val thinking: Boolean? = null
    )

    private fun answerOf(reply: Reply) = Answer(reply.promptTokenIds, reply.tokenIds, reply.text, reply.reasoning)

    /** Kotlin keeps its cache from one chat to the next, and Python did not. */
    private fun assertSameReplies(name: String, count: Int, fresh: Boolean = false) {
        for ((bundle, chats) in cases<Chat>(name).groupBy { it.bundle }) {
            Edgekit.load(vector(bundle)).use { model ->
                for (chat in chats) {
                    if (fresh) model.reset()
                    val messages = chat.messages.map {
                        Message(Role.valueOf(it.role.uppercase()), it.content, it.pictures.map(::picture))
                    }
                    val options = tokens(count).apply {
                        tiles = chat.tiles
                        thinking = chat.thinking
                    }
                    if (chat.reply == null) {
                        assertFailsWith<InputException> { model.generate(messages, options) }
                    } else {
                        val reply = model.generate(messages, options)
                        assertEquals(chat.reply, answerOf(reply), bundle)
                    }
                }
            }
        }
    }

    @Test
    fun `every architecture chats alike`() = assertSameReplies("chats", 8)

    @Test
    fun `the bundle's sampling, the thinking switch and reasoning are alike`() = assertSameReplies("habits", 40)

    @Serializable
    private class Continued(val bundle: String, val reply: Answer)

    @Test
    fun `a recurrent state goes back to any token, with guesses too`() {
        for ((bundle, cases) in cases<Continued>("recurrent_replies").groupBy { it.bundle }) {
            Edgekit.load(vector(bundle), LoadOptions(promptLookup = !bundle.endsWith("onnx"))).use { model ->
                for (case in cases + cases) {
                    val reply = model.generate(case.reply.promptIds.toIntArray(), tokens(40))
                    assertEquals(case.reply, answerOf(reply), bundle)
                }
            }
        }
        assertFailsWith<InputException> { Edgekit.load(vector("mamba2"), LoadOptions(kvBudget = 32)) }
    }

    @Test
    fun `reasoning is told from the answer wherever the pieces are cut`() {
        for (size in 1..30) {
            val splitter = ReasoningSplitter(KNOWN_TAGS[0], "")
            val pieces = "\n<think>\na </th b\n</think>\n\nc </think>".chunked(size).map(splitter::push)
            val (thoughts, answers) = (pieces + splitter.flush()).unzip()
            assertEquals("a </th b" to "c </think>", thoughts.joinToString("") to answers.joinToString(""))
        }
    }

    @Test
    fun `SmolLM2 gives the same 64 tokens on 20 prompts`() = assertSameReplies("real_answers", 64, fresh = true)

    @Test
    fun `pictures enter a chat alike`() = assertSameReplies("pictured_chats", 8)

    @Serializable
    private class Logits(
        val bundle: String,
        val ids: IntArray,
        val rows: List<FloatArray>,
        val qnn: List<String>? = null
    )

    private fun kl(truth: FloatArray, ours: FloatArray): Double {
        val (p, q) = listOf(truth, ours).map { row -> row.map { exp(it.toDouble()) }.run { map { it / sum() } } }
        return p.zip(q) { a, b -> a * ln(a / b) }.sum()
    }

    @Test
    fun `every target gives the same logits, at every edge of a chunk`() {
        for (case in cases<Logits>("logits")) {
            val provider = case.qnn?.let { Provider.Qnn(it[0], it[1], emulate = true) } ?: Provider.Cpu
            Edgekit.load(vector(case.bundle), LoadOptions(provider = provider)).use { model ->
                for (length in listOf(1, 7, 8, 9, 33, 41)) {
                    val far = model.logits(case.ids.copyOf(length)).zip(case.rows) { a, b -> kl(b, a) }.average()
                    val allowed = if (model.bundle.target == "cpu") 0.0 else 0.003
                    assertTrue(far <= allowed, "${case.bundle}, $length tokens: KL $far")
                }
            }
            if (case.qnn == null) continue
            assertFailsWith<ProviderException> { Edgekit.load(vector(case.bundle)) }
            val real = LoadOptions(provider = Provider.Qnn(case.qnn[0], case.qnn[1]))
            assertTrue(
                "no Qualcomm NPU" in assertFailsWith<ProviderException> {
                    Edgekit.load(vector("qnn"), real)
                }.message!!
            )
        }
    }

    @Serializable
    private class Order(val inOrder: Boolean, val order: List<List<Int>>)

    @Test
    fun `the scheduler makes the same choices`() {
        val manifest = ModelBundle.open(vector("npu-w8a8")).manifest
        val steps = manifest.plans.getValue("prefill")
        for (case in cases<Order>("schedules")) {
            val schedule = Schedule(Plan(steps, steps.map { manifest.partOf(it).processor }), 4, case.inOrder) {
                (it.step % 5).toDouble()
            }
            val rounds = generateSequence { listOf("cpu", "npu").mapNotNull(schedule::pick).onEach(schedule::finish) }
            assertEquals(
                case.order,
                rounds.takeWhile {
                    it.isNotEmpty()
                }.flatten().map { listOf(it.chunk, it.step) }.toList()
            )
        }
    }

    @Serializable
    private class Distribution(
        val temperature: Double,
        val topK: Int,
        val topP: Double,
        val minP: Double,
        val repetitionPenalty: Double,
        val presencePenalty: Double,
        val frequencyPenalty: Double,
        val logits: FloatArray,
        val seen: List<Int>,
        val shares: Map<Int, Double>
    )

    @Test
    fun `sampling draws from the same distribution`() {
        for (case in cases<Distribution>("distributions")) {
            val sampler = case.run {
                val options = GenerateOptions(null, temperature, topK, topP, minP, repetitionPenalty, 1)
                options.presencePenalty = presencePenalty
                options.frequencyPenalty = frequencyPenalty
                Sampler(options)
            }
            val (ids, weights) = sampler.weigh(case.logits.clone(), case.seen)
            val total = weights.sum()
            assertEquals(case.shares.keys, ids.toSet())
            ids.forEachIndexed { at, id -> assertEquals(case.shares.getValue(id), weights[at] / total, 1e-6) }
            val (best, share) = case.shares.maxBy { it.value }
            assertEquals(share, (1..400).count { sampler.pick(case.logits.clone(), case.seen) == best } / 400.0, 0.09)
        }
    }
}
