package dev.edgekit

import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlinx.serialization.Serializable

class EmbedderTest {
    @Serializable
    private class Case(
        val bundle: String,
        val texts: List<String>,
        val name: String?,
        val vectors: List<List<Float>>,
        val truncate: Boolean?
    )

    @Test
    fun `vectors are those of Python`() {
        for (case in cases<Case>("embeddings")) {
            val ours = Edgekit.loadEmbedder(vector(case.bundle)).use {
                it.embed(case.texts, case.name, case.truncate)
            }
            assertEquals(case.vectors.map { it.size }, ours.map { it.size })
            case.vectors.flatten().zip(ours.flatMap { it.asList() }) { a, b -> assertEquals(a, b, 1e-5f, case.bundle) }
        }
    }

    @Test
    fun `any prompt may go before a text`() = Edgekit.loadEmbedder(vector("bert")).use { model ->
        assertContentEquals(model.embed("a", "query"), model.embed("a", prompt = model.prompts["query"]))
        assertEquals(emptyList(), model.embed(emptyList()))
    }

    @Test
    fun `what cannot be embedded as asked is refused`() = Edgekit.loadEmbedder(vector("bert")).use { model ->
        val long = assertFailsWith<InputException> { model.embed(listOf("a", "word ".repeat(500)), truncate = false) }
        assertContains(long.message!!, "index 1")
        assertContains(assertFailsWith<InputException> { model.embed("a", "passage") }.message!!, "query")
    }
}
