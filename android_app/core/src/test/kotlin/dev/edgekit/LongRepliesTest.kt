package dev.edgekit

import dev.edgekit.text.PromptLookup
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable

/** Guessing and evicting, against Python on the same bundles. */
class LongRepliesTest {
    @Serializable
    private class Turn(val prompt: IntArray, val ids: List<Int>, val evicted: Int)

    @Serializable
    private class Case(
        val bundle: String,
        val kvBudget: Int? = null,
        val kvPolicy: String? = null,
        val turns: List<Turn>,
        val lastRow: FloatArray
    )

    private fun Case.options() =
        LoadOptions(kvBudget = kvBudget, kvPolicy = kvPolicy?.uppercase()?.let(KvPolicy::valueOf))

    @Test
    fun `replies and logits are Python's, whatever guesses and whatever is evicted`() {
        val guessers = listOf<LoadOptions.() -> Unit>(
            {},
            { promptLookup = true },
            { draft = ModelBundle.open(vector("cpu-w4")) }
        )
        for (case in cases<Case>("long_replies")) {
            for (guessing in guessers) {
                Edgekit.load(vector(case.bundle), case.options().apply(guessing)).use { model ->
                    for (turn in case.turns) {
                        val reply = model.generate(turn.prompt, tokens(turn.ids.size).apply { repetitionPenalty = 1.1 })
                        assertEquals(turn.ids to turn.evicted, reply.tokenIds to reply.evictedTokens, case.bundle)
                    }
                    assertContentEquals(case.lastRow, model.logits(case.turns[0].prompt).last())
                }
            }
        }
    }

    @Test
    fun `a prompt that fits loses nothing to an earlier one`() {
        val ids = IntArray(70) { 4 + it }
        Edgekit.load(vector("llama"), LoadOptions(kvBudget = 64)).use { model ->
            model.generate(ids, tokens(1))
            assertEquals(0, model.generate(ids.copyOf(60), tokens(1)).evictedTokens)
        }
    }

    @Test
    fun `guesses are really checked, several in a step`() {
        val smol = ModelBundle.open(vector("smol"))
        val prompt = "Repeat this exactly: " + "one two three four five six seven eight nine ten ".repeat(6)
        val plain = smol.loadText().use { it.generate(prompt, tokens(40)) }
        smol.loadText(LoadOptions(promptLookup = true)).use { model ->
            val lengths = HashSet<Int>()
            val reply = model.generate(prompt, tokens(40)) { lengths += model.gate.step { it.plain.length } }
            assertEquals(plain.tokenIds, reply.tokenIds)
            assertTrue(lengths.size < 30, "it took ${lengths.size} steps")
        }
    }

    @Test
    fun `lookup follows the latest of the longest matches`() {
        fun guessed(vararg ids: Int) = PromptLookup.guesses(ids.asList()).take(4).map { it.token }.toList()
        assertEquals(listOf(4, 9, 2, 5), guessed(1, 2, 3, 1, 2, 4, 9, 2, 5, 1, 2))
        assertEquals(listOf(7, 7, 7, 7), guessed(7, 7))
        assertEquals(emptyList(), guessed(1, 2, 3))
    }

    @Test
    fun `an option that cannot work is refused by name`() {
        val refused = mapOf(
            "another vocabulary" to ("llama" to LoadOptions(draft = ModelBundle.open(vector("smol")))),
            "Convert the draft" to ("llama" to LoadOptions(draft = ModelBundle.open(vector("onnx-w4")))),
            "promptLookup needs" to ("onnx-w4" to LoadOptions(promptLookup = true)),
            "kvBudget needs" to ("classifier" to LoadOptions(kvBudget = 64)),
            "KV budget must be from 16" to ("llama" to LoadOptions(kvBudget = 8)),
            "needs kvBudget" to ("llama" to LoadOptions(kvPolicy = KvPolicy.SCORED)),
            "performanceMode" to ("llama" to LoadOptions(performanceMode = PerformanceMode.BALANCED))
        )
        for ((cause, load) in refused) {
            val error = assertFailsWith<InputException> { ModelBundle.open(vector(load.first)).load(load.second) }
            assertContains(error.message!!, cause)
        }
    }
}
