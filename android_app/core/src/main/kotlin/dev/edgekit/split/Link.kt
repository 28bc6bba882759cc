package dev.edgekit.split

import dev.edgekit.InputException
import dev.edgekit.LinkException
import java.io.DataInputStream
import java.io.IOException
import java.net.HttpURLConnection
import java.net.Proxy
import java.net.URI
import java.util.concurrent.ExecutionException
import java.util.concurrent.FutureTask
import java.util.concurrent.TimeUnit
import java.util.concurrent.TimeoutException
import kotlin.concurrent.thread

private const val DEADLINE_MS = 10_000
private const val LONGEST_REFUSAL = 1024

/** With these, the server refuses for good. Any other answer may be a passing one, or a hotel's login page. */
private val LASTING = (400..499) - setOf(407, 408, 429)

private val THIS_MACHINE =
    Regex("""(.*\.)?localhost\.?|(127(\.\d+){1,3}|0\.0\.0\.0)|\[([0:]+1?|[0:]+ffff:127(\.\d+){3})]""")

/** The connection to a split model's server. edgekit/split/wire.py describes what travels. */
internal class Link(server: String, private val key: String?) {
    private val url = runCatching { URI(server.trimEnd('/').removeSuffix("/v1") + "/v1/split").toURL() }.getOrNull()
        ?.takeIf { it.protocol in setOf("http", "https") && it.host.isNotEmpty() && it.userInfo == null }
        ?: throw InputException("server takes a URL such as https://example.org:8000, with no user.")
    private val name = "The server at ${url.authority}"

    /** Throws [LinkException] if no whole reply comes in time, and [InputException] if the server refuses for good. */
    fun send(headers: Map<String, String>, body: ByteArray, replyBytes: Int): ByteArray = try {
        val connection = connection(headers)
        // A connection's own timeouts start anew with every byte.
        val exchange = FutureTask { exchange(connection, body, replyBytes) }
        thread(isDaemon = true, name = "edgekit-link", block = exchange::run)
        try {
            exchange.get(DEADLINE_MS.toLong(), TimeUnit.MILLISECONDS)
        } catch (error: ExecutionException) {
            throw error.cause ?: error
        } catch (error: TimeoutException) {
            thread(isDaemon = true, block = connection::disconnect) // Disconnecting can wait for the read that it ends.
            throw LinkException("$name gave no answer within ${DEADLINE_MS / 1000} s.", error)
        }
    } catch (error: IOException) {
        throw LinkException("$name gave no answer: $error.", error)
    }

    private fun connection(headers: Map<String, String>): HttpURLConnection {
        val isDirect = THIS_MACHINE.matches(url.host.lowercase()) // Or a proxy would get the key.
        return (
            (
                if (isDirect) {
                    url.openConnection(
                        Proxy.NO_PROXY
                    )
                } else {
                    url.openConnection()
                }
                ) as HttpURLConnection
            ).apply {
            connectTimeout = DEADLINE_MS
            readTimeout = DEADLINE_MS
            instanceFollowRedirects = false
            doOutput = true
            headers.forEach(::setRequestProperty)
            setRequestProperty("Content-Type", "application/octet-stream")
            key?.let { setRequestProperty("Authorization", "Bearer ${it.trim()}") }
        }
    }

    private fun exchange(connection: HttpURLConnection, body: ByteArray, replyBytes: Int): ByteArray {
        connection.outputStream.use { it.write(body) }
        if (connection.responseCode != HttpURLConnection.HTTP_OK) throw refusal(connection)
        return DataInputStream(connection.inputStream).use { reply ->
            ByteArray(replyBytes).also {
                reply.readFully(it)
                if (reply.read() >= 0) throw LinkException("$name did not answer with this model's outputs.")
            }
        }
    }

    private fun refusal(connection: HttpURLConnection): Exception {
        val start = ByteArray(LONGEST_REFUSAL)
        val count = connection.errorStream?.use { it.read(start) } ?: 0
        val message = "$name answered ${connection.responseCode}: ${String(start, 0, maxOf(count, 0))}"
        return if (connection.responseCode in LASTING) InputException(message) else LinkException(message)
    }
}
