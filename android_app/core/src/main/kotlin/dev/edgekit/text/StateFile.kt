package dev.edgekit.text

import dev.edgekit.InputException
import dev.edgekit.bundle.Manifest
import dev.edgekit.engine.direct
import dev.edgekit.requireInput
import java.io.File
import java.io.IOException
import java.io.RandomAccessFile
import java.nio.ByteBuffer
import java.nio.file.Files
import java.nio.file.StandardCopyOption
import java.security.MessageDigest
import java.util.zip.CRC32

private val MARK = "edgekitS".toByteArray()
private const val PLAIN = 1
private const val WITH_SNAPSHOTS = 2
private const val MOST_SNAPSHOTS = 2
private const val HEADER_BYTES = 80

/** A sequence and its cache as a file, which docs/reference/bundle.md describes. */
internal class StateFile(private val file: File, manifest: Manifest) {
    private val identity = manifest.onlyPart("decode").files.joinToString("") { manifest.files.getValue(it).sha256 }
        .let { MessageDigest.getInstance("SHA-256").digest(it.toByteArray()) }
        .joinToString("") { "%02x".format(it) }.toByteArray()

    /** Returns the number of tokens that it saved. */
    fun write(cache: PrefixCache): Int = explained {
        val keys = cache.keys
        requireInput(keys.isNotEmpty()) { "The model holds no tokens yet. Give it messages, or generate first." }
        requireInput(keys.all { it >= 0 }) { "A state with pictures cannot be saved." }
        requireInput(!file.exists() || file.length() == 0L || startsWithMark()) {
            "$file exists and is not a state that edgekit saved, so it is left alone."
        }
        // A prompt that comes again computes its last token, and so needs the recurrent state before that.
        val ends = setOf(cache.promptLength, keys.size).filter { it in 2..keys.size }
        val snapshots = cache.saver.snapshotsAfter(ends.map { it - 1 }.toSet())
        val content = bufferFor(keys.size, snapshots.size, cache.saver).put(MARK)
        content.putInt(if (snapshots.isEmpty()) PLAIN else WITH_SNAPSHOTS).putInt(keys.size).put(identity)
        keys.forEach { content.putInt(it.toInt()) }
        cache.saver.save(enginesBytes(content, keys.size, cache.saver))
        snapshots.forEach { (seen, state) -> content.putInt(seen).put(state) }
        content.putInt(content.capacity() - Int.SIZE_BYTES, checksum(content)).clear()
        replaceWith(content)
        keys.size
    }

    /** Returns the number of tokens that it loaded. If it throws, nothing has changed. */
    fun read(cache: PrefixCache): Int = explained {
        val decoder = cache.saver
        requireInput(startsWithMark() && file.length() > HEADER_BYTES) { "$file is not a state that edgekit saved." }
        val header = filled(direct(HEADER_BYTES)).apply { position(MARK.size) }
        val version = header.getInt()
        requireInput(version in PLAIN..WITH_SNAPSHOTS) { "$file has a later format. Upgrade this library." }
        val tokens = header.getInt()
        requireInput(header == ByteBuffer.wrap(identity)) { "$file was saved from another bundle." }
        requireInput(tokens in 0..decoder.capacity) {
            "$file has $tokens tokens. Load the model with a larger context."
        }
        val stateBytes = stateBytes(decoder)
        val most = if (version == WITH_SNAPSHOTS && stateBytes > 0) MOST_SNAPSHOTS else 0
        val count = (0..most).find { sizeOf(tokens, it, decoder) == file.length() }
        val content = filled(bufferFor(tokens, count ?: 0, decoder))
        val isWhole = count != null && content.getInt(content.capacity() - Int.SIZE_BYTES) == checksum(content)
        val ids = IntArray(tokens) { content.getInt(HEADER_BYTES + it * Int.SIZE_BYTES) }
        val bytes = enginesBytes(content, tokens, decoder)
        val snapshots = List(count ?: 0) { content.getInt() to ByteArray(stateBytes).also(content::get) }.toMap()
        val isSound = ids.all { it in 0 until decoder.text.vocabSize } && snapshots.keys.all { it in 1 until tokens }
        requireInput(isWhole && isSound) { "$file is damaged. Save it again." }
        cache.restore(ids, bytes, snapshots)
        tokens
    }

    /** Only the owner may read the new file. What an earlier, killed save left is removed, as it holds its tokens. */
    private fun replaceWith(content: ByteBuffer) {
        val folder = file.absoluteFile.parentFile
        val prefix = ".${file.name}.edgekit-"
        folder.listFiles { _, name -> name.startsWith(prefix) && name.endsWith(".new") }?.forEach(File::delete)
        val spare = Files.createTempFile(folder.toPath(), prefix, ".new")
        try {
            RandomAccessFile(spare.toFile(), "rw").use {
                while (content.hasRemaining()) it.channel.write(content)
                it.fd.sync()
            }
            Files.move(spare, file.toPath(), StandardCopyOption.ATOMIC_MOVE)
        } finally {
            spare.toFile().delete()
        }
    }

    private fun stateBytes(decoder: PlainDecoder) =
        (decoder as? RecurrentDecoder)?.states()?.sumOf { it.capacity() } ?: 0

    private fun sizeOf(tokens: Int, snapshots: Int, decoder: PlainDecoder) =
        HEADER_BYTES + (tokens + 1L) * Int.SIZE_BYTES + decoder.savedBytes(tokens) +
            snapshots.toLong() * (Int.SIZE_BYTES + stateBytes(decoder))

    private fun bufferFor(tokens: Int, snapshots: Int, decoder: PlainDecoder): ByteBuffer {
        val size = sizeOf(tokens, snapshots, decoder)
        requireInput(size <= Int.MAX_VALUE) { "A state of $tokens tokens is over the limit of 2 GiB." }
        return direct(size.toInt())
    }

    private fun filled(buffer: ByteBuffer): ByteBuffer = file.inputStream().channel.use {
        while (buffer.hasRemaining() && it.read(buffer) > 0) continue
        buffer.apply { clear() }
    }

    private fun startsWithMark() = filled(ByteBuffer.allocate(MARK.size)) == ByteBuffer.wrap(MARK)

    private fun beforeChecksum(content: ByteBuffer) = content.duplicate().apply {
        clear()
        limit(capacity() - Int.SIZE_BYTES)
    }

    /** Also moves the position of [content] past them, to the snapshots. */
    private fun enginesBytes(content: ByteBuffer, tokens: Int, decoder: PlainDecoder): ByteBuffer {
        val start = HEADER_BYTES + tokens * Int.SIZE_BYTES
        content.position(start + decoder.savedBytes(tokens).toInt())
        return content.duplicate().apply { flip().position(start) }.slice()
    }

    private fun checksum(content: ByteBuffer) = CRC32().apply { update(beforeChecksum(content)) }.value.toInt()

    private fun <T> explained(work: () -> T): T = try {
        work()
    } catch (error: IOException) {
        throw InputException("Cannot use the state file $file: ${error.message}.", error)
    }
}
