package dev.edgekit

import dev.edgekit.bundle.parseManifest
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlinx.serialization.Serializable

/** Kotlin against transformers, on templates that do more than join their messages. */
class ChatFormatTest {
    @Serializable
    private class Turn(val role: String, val content: String)

    @Serializable
    private class Case(val bundle: String, val messages: List<Turn>, val ids: List<Int>, val refusal: String?)

    @Test
    fun `a prompt is the template's, or is refused by name`() {
        for ((bundle, chats) in cases<Case>("chat_formats").groupBy { it.bundle }) {
            Edgekit.load(vector(bundle)).use { model ->
                for (chat in chats) {
                    val messages = chat.messages.map { Message(Role.valueOf(it.role.uppercase()), it.content) }
                    if (chat.refusal == null) {
                        assertEquals(chat.ids, model.generate(messages, tokens(1)).promptTokenIds, bundle)
                    } else {
                        val error = assertFailsWith<InputException> { model.generate(messages, tokens(1)) }
                        assertContains(error.message!!, chat.refusal)
                    }
                }
            }
        }
    }

    @Test
    fun `formats that nest without end are damage`() {
        val nested = """{"format_version": 1, "text": {"chat_format": """ + """{"switches": {"a": """.repeat(50_000)
        val whole = nested + "{}" + "}}".repeat(50_001)
        val error = assertFailsWith<BundleException> { parseManifest(whole.toByteArray(), "edgekit.json") }
        assertContains(error.message!!, "nested too deeply")
    }
}
