package dev.edgekit

import java.nio.file.Files
import java.nio.file.attribute.PosixFilePermissions
import kotlin.random.Random
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlinx.serialization.Serializable
import org.junit.Rule
import org.junit.rules.TemporaryFolder

class StateTest {
    @get:Rule
    val temporary = TemporaryFolder()

    @Serializable
    private class Case(val bundle: String, val system: String, val saved: Int, val ids: List<Int>)

    private fun TextModel.answer(case: Case) =
        generate(listOf(Message(Role.SYSTEM, case.system), Message(Role.USER, "Hi")), tokens(8)).tokenIds.toList()

    @Test
    fun `Python and Kotlin write and read the same files`() {
        for (case in cases<Case>("states")) {
            val (ours, theirs) = temporary.root.resolve(case.bundle) to vector("${case.bundle}.state")
            Edgekit.load(vector(case.bundle)).use { model ->
                assertEquals(case.saved, model.saveState(ours, listOf(Message(Role.SYSTEM, case.system))))
                assertContentEquals(theirs.readBytes(), ours.readBytes(), case.bundle)
                for (file in listOf(ours, theirs)) {
                    model.reset()
                    assertEquals(case.saved, model.loadState(file))
                    assertEquals(case.ids, model.answer(case), case.bundle)
                }
            }
        }
    }

    @Test
    fun `a recurrent state saves the work of its own prompt, and is private`() {
        val ids = IntArray(100) { 4 + it }
        val file = temporary.root.resolve("a.state")
        Edgekit.load(vector("mamba2")).use { model ->
            val first = model.generate(ids, tokens(20))
            model.saveState(file)
            model.reset()
            model.loadState(file)
            val again = model.generate(ids, tokens(20))
            assertEquals(first.tokenIds to 99, again.tokenIds to again.reusedTokens)
            assertEquals(0, model.generate(ids.copyOf(5), tokens(1)).reusedTokens)
        }
        assertEquals("rw-------", PosixFilePermissions.toString(Files.getPosixFilePermissions(file.toPath())))
        assertEquals(listOf(file), temporary.root.listFiles()!!.toList())
    }

    @Test
    fun `a damaged or foreign file is refused, and the model goes on`() = Edgekit.load(vector("llama")).use { model ->
        val foreign = assertFailsWith<InputException> { model.loadState(vector("mamba2.state")) }
        assertContains(foreign.message!!, "another bundle")
        val (whole, random) = vector("llama.state").readBytes() to Random(0)
        val file = temporary.root.resolve("damaged")
        repeat(200) { number ->
            val at = random.nextInt(if (number % 2 == 0) 100 else whole.size)
            file.writeBytes(if (number % 3 == 0) whole.copyOf(at) else whole.copyOf().also { it[at]++ })
            assertFailsWith<InputException> { model.loadState(file) }
        }
        cases<Case>("states")[0].let { assertEquals(it.ids, model.answer(it)) }
    }
}
