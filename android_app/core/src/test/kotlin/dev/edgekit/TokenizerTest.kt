package dev.edgekit

import dev.edgekit.text.Detokenizer
import dev.edgekit.tokenizer.Tokenizer
import kotlin.random.Random
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable
import org.junit.Rule
import org.junit.rules.TemporaryFolder

class TokenizerTest {
    @get:Rule
    val temporary = TemporaryFolder()

    @Serializable
    private class Family(
        val file: String,
        val texts: List<String>,
        val ids: List<List<Int>>,
        val decoded: List<String>?
    )

    private fun read(definition: String) = Tokenizer.read(temporary.root.resolve("t").apply { writeText(definition) })

    @Test
    fun `ids and texts are those of tokenizers`() {
        val wrong = cases<Family>("token_ids").flatMap { family ->
            val tokenizer = Tokenizer.read(vector(family.file), decodes = family.decoded != null)
            assertEquals(10_000, family.texts.size)
            family.texts.indices.filter {
                tokenizer.encode(family.texts[it], addSpecialTokens = it % 2 == 1).toList() != family.ids[it] ||
                    (family.decoded != null && tokenizer.decode(family.ids[it]) != family.decoded[it])
            }.take(5).map { "${family.file}, text $it" }
        }
        assertEquals(emptyList(), wrong)
    }

    @Test
    fun `a stream never splits a character or loses a space`() {
        val text = "a 👩‍👩‍👧 b 𠮷野家  é\nend"
        for (name in listOf("smollm2", "llama2", "gemma")) {
            val tokenizer = Tokenizer.read(vector("$name.tokenizer"))
            val pieces = tokenizer.encode(text).map(Detokenizer(tokenizer::decode, emptyList())::push)
            assertEquals(text, pieces.joinToString(""))
        }
    }

    @Test(timeout = 60_000)
    fun `one long word is no trouble`() {
        for (name in listOf("qwen", "llama2")) {
            val tokenizer = Tokenizer.read(vector("$name.tokenizer"))
            val text = "the".repeat(100_000) + " ".repeat(5_000) + "!"
            assertEquals(text, tokenizer.decode(tokenizer.encode(text).toList()))
        }
    }

    @Test
    fun `what it cannot do exactly is refused by name`() {
        val changes = mapOf(
            "Precompiled" to ("\"NFC\"" to "\"Precompiled\""),
            "WordLevel" to ("\"BPE\"" to "\"WordLevel\""),
            "\\w" to ("\\\\p{N}|" to "\\\\w|"),
            "dropout" to ("\"dropout\":null" to "\"dropout\":0.1"),
            "nested" to ("{\"type\":\"NFC\"}" to "{\"type\":\"Sequence\",\"normalizers\":[".repeat(100_000))
        )
        for ((name, change) in changes) {
            val changed = vector("qwen.tokenizer").readText().replace(change.first, change.second)
            assertContains(assertFailsWith<BundleException> { read(changed) }.message!!, name)
        }
        assertFailsWith<InputException> { Tokenizer.read(vector("qwen.tokenizer")).encode("a\uD83D") }
    }

    @Test
    fun `a damaged definition works or is refused`() {
        val random = Random(0)
        val outcomes = listOf("qwen", "phi3").flatMap { name ->
            val whole = vector("$name.tokenizer").readText()
            List(100) {
                survives { read(damaged(whole, 2500, random)).run { decode(encode(" a <s>é", true).toList()) } }
            }
        }
        assertTrue(true in outcomes && false in outcomes)
    }
}
