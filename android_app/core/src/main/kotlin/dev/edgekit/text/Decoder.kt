package dev.edgekit.text

import dev.edgekit.ContextOverflowException
import dev.edgekit.bundle.Manifest
import java.nio.ByteBuffer

/** A language model with its KV cache. It knows nothing of sampling. */
internal interface Decoder {
    val length: Int

    /** The longest sequence that it takes. */
    val capacity: Int

    /** How many tokens can be added and then taken back, with nothing lost. */
    val room: Int

    /** How many tokens of the sequence the cache no longer holds. */
    val evicted: Int

    /** Fills the start of [logits] with a row for each of the last [rows] tokens. After an exception, none stays. */
    fun extend(tokens: Tokens, logits: FloatArray, rows: Int)

    /** How many of the first tokens going back to [to] would not compute again. */
    fun resumesAt(to: Int): Int = to

    /** Forgets all but the first tokens. One that evicts may forget those too. */
    fun truncate(to: Int)
}

/** A decoder whose cache holds its whole sequence. */
internal abstract class PlainDecoder(manifest: Manifest, final override val capacity: Int) : Decoder {
    val text = checkNotNull(manifest.text)

    final override var length = 0
        private set
    override val room get() = capacity - length
    override val evicted get() = 0

    override fun extend(tokens: Tokens, logits: FloatArray, rows: Int) {
        require(rows <= tokens.count) { "${tokens.count} inputs cannot give $rows rows of logits" }
        if (tokens.count > room) throw ContextOverflowException(length + tokens.count, capacity)
        compute(tokens, logits, rows)
        // Slots past the length are never read, so a failure above leaves the cache as it was.
        length += tokens.count
    }

    override fun truncate(to: Int) {
        require(to in 0..length) { "cannot truncate $length tokens to $to" }
        length = to
    }

    /** The memory that holds its recurrent states. */
    abstract fun states(): List<ByteBuffer>

    /** The size of what [save] writes, or 0 if it cannot. */
    open fun savedBytes(tokens: Int): Long = 0

    open fun save(bytes: ByteBuffer): Unit = throw UnsupportedOperationException()

    /** The bytes of its recurrent state after each of these numbers of tokens. */
    open fun snapshotsAfter(lengths: Set<Int>): Map<Int, ByteArray> = emptyMap()

    /** Replaces its sequence. If it throws, nothing has changed. */
    fun restore(ids: IntArray, bytes: ByteBuffer, earlier: Map<Int, ByteArray> = emptyMap()) {
        load(ids, bytes, earlier)
        length = ids.size
    }

    protected open fun load(ids: IntArray, bytes: ByteBuffer, earlier: Map<Int, ByteArray>): Unit =
        throw UnsupportedOperationException()

    protected abstract fun compute(tokens: Tokens, logits: FloatArray, rows: Int)
}
