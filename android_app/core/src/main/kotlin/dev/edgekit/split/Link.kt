package dev.edgekit.split

import dev.edgekit.InputException
import dev.edgekit.LinkException
import java.io.DataInputStream
import java.io.IOException
import java.net.HttpURLConnection
import java.net.URI

private const val TIMEOUT_MS = 10_000
private const val LONGEST_REFUSAL = 1024

/** With these, the server says that it cannot answer now. Any other refusal would last. */
private val PASSING = (500..599) + listOf(408, 429)

/** The connection to a split model's server. docs/reference/split.md describes what travels. */
internal class Link(server: String, private val key: String?) {
    private val url = runCatching { URI(server.trimEnd('/').removeSuffix("/v1") + "/v1/split").toURL() }.getOrNull()
        ?.takeIf { it.protocol in setOf("http", "https") && it.host.isNotEmpty() && it.userInfo == null }
        ?: throw InputException("server takes a URL such as https://example.org:8000, with no user.")
    private val name = "The server at ${url.authority}"

    /** Throws [LinkException] if no reply comes, and [InputException] if the server refuses for good. */
    fun send(headers: Map<String, String>, body: ByteArray, replyBytes: Int): ByteArray = try {
        val connection = (url.openConnection() as HttpURLConnection).apply {
            connectTimeout = TIMEOUT_MS
            readTimeout = TIMEOUT_MS
            instanceFollowRedirects = false
            doOutput = true
            headers.forEach(::setRequestProperty)
            setRequestProperty("Content-Type", "application/octet-stream")
            key?.let { setRequestProperty("Authorization", "Bearer ${it.trim()}") }
        }
        connection.outputStream.use { it.write(body) }
        if (connection.responseCode != HttpURLConnection.HTTP_OK) throw refusal(connection)
        DataInputStream(connection.inputStream).use { reply ->
            ByteArray(replyBytes).also {
                reply.readFully(it)
                if (reply.read() >= 0) throw LinkException("$name did not answer with this model's outputs.")
            }
        }
    } catch (error: IOException) {
        throw LinkException("$name gave no answer: $error.", error)
    }

    private fun refusal(connection: HttpURLConnection): Exception {
        val start = ByteArray(LONGEST_REFUSAL)
        val count = connection.errorStream?.use { it.read(start) } ?: 0
        val message = "$name answered ${connection.responseCode}: ${String(start, 0, maxOf(count, 0))}"
        return if (connection.responseCode in PASSING) LinkException(message) else InputException(message)
    }
}
