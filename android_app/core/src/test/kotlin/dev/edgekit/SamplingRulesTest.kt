package dev.edgekit

import kotlin.test.Test
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertFalse
import org.junit.Rule
import org.junit.rules.TemporaryFolder

/** The bans, biases and stop strings that a bundle has from its checkpoint. */
class SamplingRulesTest {
    @get:Rule
    val temporary = TemporaryFolder()

    private val prompt = intArrayOf(5, 6, 7)

    private fun modelWith(bias: String = "", stop: String = "") = temporary.newFolder().let { folder ->
        vector("llama").copyRecursively(folder)
        val manifest = folder.resolve("edgekit.json")
        val rules = """"logit_bias":{$bias},"stop":[$stop]"""
        manifest.writeText(manifest.readText().replace(""""logit_bias":{},"stop":[]""", rules))
        Edgekit.load(folder)
    }

    @Test
    fun `a banned token never comes, at temperature 0 too`() {
        val options = tokens(20).apply { temperature = 0.0 }
        val usual = modelWith().use { it.generate(prompt, options).tokenIds.first() }
        modelWith("\"$usual\":-100").use { assertFalse(usual in it.generate(prompt, options).tokenIds) }
    }

    @Test
    fun `a stop string ends a reply, unless ends are ignored`() {
        val letter = modelWith().use { it.tokenize("a").single() }
        modelWith("\"$letter\":100", "\"aaa\"").use {
            val reply = it.generate(prompt, GenerateOptions(maxTokens = 9))
            assertEquals(FinishReason.STOP to 3, reply.finishReason to reply.tokenIds.size)
            assertEquals("aaaaa", it.generate(prompt, tokens(5)).text)
        }
    }

    @Test
    fun `a bias outside the vocabulary is refused`() {
        assertFailsWith<InputException> { modelWith("\"99999\":1").use { it.generate(prompt) } }
    }
}
