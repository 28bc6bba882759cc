package dev.edgekit.text

import dev.edgekit.bundle.Text
import dev.edgekit.engine.Owner
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.engine.tensor
import java.nio.ByteBuffer

/** What a decoder is extended by. */
internal sealed class Tokens(val count: Int) {
    class Ids(val ids: IntArray) : Tokens(ids.size)

    class Embeddings(val values: FloatArray, count: Int) : Tokens(count)

    fun slice(start: Int, end: Int): Tokens = when (this) {
        is Ids -> Ids(ids.copyOfRange(start, end))
        is Embeddings -> (values.size / count).let { Embeddings(values.copyOfRange(start * it, end * it), end - start) }
    }
}

/** The tensors of one run. It writes [rows] rows of logits into [logits], from [logitsOffset] on. */
internal class Chunk(
    private val owner: Owner,
    private val text: Text,
    kind: Tokens,
    val count: Int,
    rows: Int,
    logits: ByteBuffer,
    logitsOffset: Int
) {
    val tensors: Roles
        get() = made
    private val made = hashMapOf(
        ("logits" to 0) to
            owner.own(logits.tensor("float32", rows.toLong(), text.vocabSize.toLong(), offset = logitsOffset))
    )
    private val idCount = if (kind is Tokens.Ids) count else 0
    private val ids = input("token_ids", "int64", idCount)
    private val embeddings = input("embeddings", "float32", count - idCount, text.hiddenSize)
    private val positions = input("positions", "int64", 1, count)
    private val lastSlot = input("last_slot", "int32", 1)
    private val length = input("length", "int32")

    init {
        val wanted = input("logit_rows", "int64", rows)
        for (row in count - rows until count) wanted.putLong(row.toLong())
    }

    fun fill(tokens: Tokens, start: Int, firstSlot: Int) {
        val width = text.hiddenSize
        when (tokens) {
            is Tokens.Ids -> repeat(count) { ids.putLong(it * Long.SIZE_BYTES, tokens.ids[start + it].toLong()) }
            is Tokens.Embeddings -> embeddings.asFloatBuffer().put(tokens.values, start * width, count * width)
        }
        repeat(count) { positions.putLong(it * Long.SIZE_BYTES, firstSlot.toLong() + it) }
        length.putInt(0, firstSlot + count)
        lastSlot.putInt(0, firstSlot + count - 1)
    }

    private fun input(role: String, dtype: String, vararg sizes: Int): ByteBuffer {
        val shape = LongArray(sizes.size) { sizes[it].toLong() }
        return direct(byteCount(dtype, *shape)).also { made[role to 0] = owner.own(it.tensor(dtype, *shape)) }
    }
}
