package dev.edgekit.text

import dev.edgekit.bundle.Manifest
import java.nio.ByteBuffer
import java.util.TreeMap

/** Decoding takes a snapshot after this many tokens. A call with several tokens always takes one. */
private const val TOKENS_PER_SNAPSHOT = 16
private const val SNAPSHOT_BYTES = 64L shl 20
private val COPIES = 3L..15L
private val ZEROS = ByteArray(1 shl 16)

/** A recurrent state cannot be truncated. To go back, this restores a snapshot and computes the rest again. */
internal class RecurrentDecoder(manifest: Manifest, private val inner: PlainDecoder) :
    PlainDecoder(manifest, inner.capacity) {
    private val states = inner.states()
    private val isSplit = (inner as? GraphDecoder)?.split != null
    private val mostCopies = (SNAPSHOT_BYTES / maxOf(states.sumOf { it.capacity().toLong() }, 1)).coerceIn(COPIES)

    /** Copies of the states, by the number of tokens that they had seen. The start is zeros, and needs none. */
    private val snapshots = TreeMap<Int, List<ByteArray>>(mapOf(0 to emptyList()))

    /** What went in, by its first slot. After a failed call the states are somewhere inside a chunk. */
    private val history = TreeMap<Int, Tokens>()
    private var isKnown = true

    override fun states(): List<ByteBuffer> = states

    override fun compute(tokens: Tokens, logits: FloatArray, rows: Int) {
        goTo(length)
        history.tailMap(length, true).clear()
        history[length] = tokens
        var start = 0
        // The chunks of a split prefill overlap in time, so no snapshot can be taken between them.
        while (!isSplit && tokens.count - rows - start > text.chunk) {
            advance(tokens.slice(start, start + text.chunk), logits, 0)
            start += text.chunk
        }
        advance(tokens.slice(start, tokens.count), logits, rows)
    }

    override fun resumesAt(to: Int): Int = if (isKnown && inner.length == to) to else snapshots.floorKey(to)

    /** Only the CPU engine saves, and its states are one buffer. */
    override fun snapshotsAfter(lengths: Set<Int>) = lengths.sorted().associateWith {
        goTo(it)
        takeSnapshot(it)
        snapshots.getValue(it).single().copyOf()
    }

    override fun savedBytes(tokens: Int) = inner.savedBytes(tokens)

    override fun save(bytes: ByteBuffer) {
        goTo(length)
        inner.save(bytes)
    }

    override fun load(ids: IntArray, bytes: ByteBuffer, earlier: Map<Int, ByteArray>) {
        inner.restore(ids, bytes)
        isKnown = true
        history.clear()
        history[0] = Tokens.Ids(ids)
        snapshots.tailMap(0, false).clear()
        earlier.mapValuesTo(snapshots) { listOf(it.value) }
        takeSnapshot(ids.size)
    }

    private fun advance(tokens: Tokens, logits: FloatArray, rows: Int) {
        if (tokens.count > 1 || inner.length - snapshots.lastKey() >= TOKENS_PER_SNAPSHOT) takeSnapshot(inner.length)
        isKnown = false
        inner.extend(tokens, logits, rows)
        isKnown = true
    }

    /** Makes the states those after so many tokens. */
    private fun goTo(tokens: Int) {
        if (isKnown && inner.length == tokens) return
        snapshots.tailMap(tokens, false).clear()
        val (seen, copies) = snapshots.lastEntry()
        for ((index, state) in states.withIndex()) {
            state.clear()
            val copy = copies.getOrNull(index) ?: ZEROS
            while (state.hasRemaining()) state.put(copy, 0, minOf(copy.size, state.remaining()))
        }
        inner.truncate(seen)
        isKnown = true
        while (inner.length < tokens) {
            val (first, run) = history.floorEntry(inner.length)
            val end = minOf(history.higherKey(first) ?: tokens, tokens, inner.length + text.chunk)
            advance(run.slice(inner.length - first, end - first), FloatArray(0), 0)
        }
    }

    /** The older that snapshots are, the further apart they are kept. */
    private fun takeSnapshot(seen: Int) {
        if (seen in snapshots) return
        val places = snapshots.keys.toList() + seen
        val spare = if (snapshots.size > mostCopies) {
            val crowded = places.windowed(3).minBy { (before, _, after) -> (after - before) / (seen - before + 0.0) }
            snapshots.remove(crowded[1])
        } else {
            null
        }
        val copies = spare ?: states.map { ByteArray(it.capacity()) }
        for ((state, copy) in states.zip(copies)) state.apply { clear() }.get(copy)
        snapshots[seen] = copies
    }
}
