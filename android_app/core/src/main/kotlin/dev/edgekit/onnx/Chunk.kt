package dev.edgekit.onnx

import dev.edgekit.binding.Call
import dev.edgekit.bundle.Text
import dev.edgekit.engine.Owner
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import java.nio.ByteBuffer

/** The tensors of one run. It writes [rows] rows of logits into [logits], from [logitsOffset] on. */
internal class Chunk(
    private val owner: Owner,
    private val text: Text,
    takesIds: Boolean,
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
    private val idCount = if (takesIds) count else 0
    private val ids = input("token_ids", "int64", idCount)
    private val embeddings = input("embeddings", "float32", count - idCount, text.hiddenSize)
    private val positions = input("positions", "int64", 1, count)
    private val lastSlot = input("last_slot", "int32", 1)
    private val length = input("length", "int32")

    init {
        val wanted = input("logit_rows", "int64", rows)
        for (row in count - rows until count) wanted.putLong(row.toLong())
    }

    /** Takes its tokens from those of a call, from [start] on. */
    fun fill(call: Call, start: Int) {
        val firstSlot = call.firstSlot + start
        val rowBytes = text.hiddenSize * Float.SIZE_BYTES
        call.ids?.asIntBuffer()?.let { given ->
            repeat(count) { ids.putLong(it * Long.SIZE_BYTES, given[start + it].toLong()) }
        }
        call.floats?.duplicate()?.let { given ->
            given.limit((start + count) * rowBytes).position(start * rowBytes)
            embeddings.duplicate().put(given)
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
