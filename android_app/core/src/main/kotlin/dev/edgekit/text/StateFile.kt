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
private const val VERSION = 1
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
        val content = bufferFor(keys.size, cache.saver).put(MARK).putInt(VERSION).putInt(keys.size).put(identity)
        keys.forEach { content.putInt(it.toInt()) }
        cache.saver.save(enginesBytes(content, keys.size))
        content.putInt(content.capacity() - Int.SIZE_BYTES, checksum(content)).clear()
        val spare = File.createTempFile(".edgekit-", ".new", file.absoluteFile.parentFile)
        try {
            RandomAccessFile(spare, "rw").use {
                while (content.hasRemaining()) it.channel.write(content)
                it.fd.sync()
            }
            Files.move(spare.toPath(), file.toPath(), StandardCopyOption.ATOMIC_MOVE)
        } finally {
            spare.delete()
        }
        keys.size
    }

    /** Returns the number of tokens that it loaded. If it throws, nothing has changed. */
    fun read(cache: PrefixCache): Int = explained {
        val decoder = cache.saver
        requireInput(startsWithMark() && file.length() > HEADER_BYTES) { "$file is not a state that edgekit saved." }
        val header = filled(direct(HEADER_BYTES)).apply { position(MARK.size) }
        requireInput(header.getInt() == VERSION) { "$file has a later format. Upgrade this library." }
        val tokens = header.getInt()
        requireInput(header == ByteBuffer.wrap(identity)) { "$file was saved from another bundle." }
        requireInput(tokens in 0..decoder.capacity) {
            "$file has $tokens tokens. Load the model with a larger context."
        }
        val content = filled(bufferFor(tokens, decoder))
        val isWhole = file.length() == content.capacity().toLong() &&
            content.getInt(content.capacity() - Int.SIZE_BYTES) == checksum(content)
        val ids = IntArray(tokens) { content.getInt(HEADER_BYTES + it * Int.SIZE_BYTES) }
        requireInput(isWhole && ids.all { it in 0 until decoder.text.vocabSize }) { "$file is damaged. Save it again." }
        cache.restore(ids, enginesBytes(content, tokens))
        tokens
    }

    private fun bufferFor(tokens: Int, decoder: PlainDecoder): ByteBuffer {
        val size = HEADER_BYTES + (tokens + 1L) * Int.SIZE_BYTES + decoder.savedBytes(tokens)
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

    private fun enginesBytes(content: ByteBuffer, tokens: Int) =
        beforeChecksum(content).apply { position(HEADER_BYTES + tokens * Int.SIZE_BYTES) }.slice()

    private fun checksum(content: ByteBuffer) = CRC32().apply { update(beforeChecksum(content)) }.value.toInt()

    private fun <T> explained(work: () -> T): T = try {
        work()
    } catch (error: IOException) {
        throw InputException("Cannot use the state file $file: ${error.message}.", error)
    }
}
