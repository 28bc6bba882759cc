package dev.edgekit

import java.net.InetAddress
import java.net.ServerSocket
import java.util.concurrent.CompletableFuture
import java.util.zip.InflaterInputStream
import kotlin.math.abs
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable

class CameraTest {
    @Serializable
    private class Found(val label: String, val score: Float, val box: List<Float>)

    @Serializable
    private class Case(val bundle: String, val picture: String, val found: List<Found> = emptyList())

    @Test
    fun `boxes are Python's, through the letterbox and suppression`() {
        val every = cases<Case>("detections")
        assertTrue(every.sumOf { it.found.size } > 50)
        for (case in every) {
            val ours = Edgekit.loadDetector(vector(case.bundle)).use { it.predict(picture(case.picture), 0.1f) }
            assertEquals(case.found.map { it.label }, ours.map { it.label })
            for ((theirs, found) in case.found.zip(ours)) {
                assertEquals(theirs.score, found.score, 1e-4f)
                val box = found.box.run { listOf(left, top, right, bottom) }
                theirs.box.zip(box) { expected, actual -> assertEquals(expected, actual, 0.05f) }
            }
        }
    }

    @Test
    fun `pictures are within one level of Python's`() {
        for (case in cases<Case>("made_pictures")) {
            val ours = Edgekit.loadImageModel(vector(case.bundle)).use { it.predict(picture(case.picture)) }
            val theirs = picture("${case.bundle}-${case.picture}")
            assertEquals(theirs.width to theirs.height, ours.width to ours.height)
            val worst = ours.toArgb().zip(theirs.argb).maxOf { (a, b) ->
                listOf(0, 8, 16, 24).maxOf { abs((a shr it and 255) - (b shr it and 255)) }
            }
            assertTrue(worst <= 1, "${case.bundle}, ${case.picture}: $worst levels")
        }
    }

    @Test
    fun `plain tensors go in and come out by name, in any size that is open`() {
        Edgekit.loadTensorModel(vector("plain")).use { model ->
            val inputs = mapOf(
                "gain" to Tensor(floatArrayOf(-1f), 1),
                "mask" to Tensor(booleanArrayOf(true, false, true), 3),
                "ids" to Tensor(longArrayOf(8, 2, 3), 3)
            )
            val outputs = model.run(inputs)
            assertContentEquals(floatArrayOf(4f, -1f, 1.5f), outputs.getValue("y").toFloats())
            assertContentEquals(longArrayOf(8, 2, 3), outputs.getValue("same").toLongs())
            val one = mapOf("mask" to Tensor(booleanArrayOf(true), 1), "ids" to Tensor(longArrayOf(5), 1))
            val gain = model.run(inputs + one)
            assertEquals(2.5f, model.run(inputs + ("gain" to gain.getValue("y"))).getValue("y").toFloats()[1])
            for (ids in listOf(Tensor(LongArray(2), 2), Tensor(IntArray(3), 3), Tensor(LongArray(9), 9))) {
                assertFailsWith<InputException> { model.run(inputs + ("ids" to ids)) }
            }
            assertFailsWith<InputException> { model.run(inputs - "gain") }
        }
    }

    @Serializable
    private class Scores(val scores: List<Float>)

    private fun assertScoresArePythons(bundle: String, options: LoadOptions) {
        val ours = Edgekit.loadClassifier(vector(bundle), options).use { it.predict(picture("0.png")) }
        cases<Scores>("splits")[0].scores.zip(ours) { theirs, found -> assertEquals(theirs, found.score, 1e-3f) }
    }

    /** Answers one request with Python's reply, and gives its headers and its inflated body. */
    private fun ServerSocket.answer(status: Int) = CompletableFuture.supplyAsync {
        accept().use { client ->
            val input = client.getInputStream()
            val head = StringBuilder()
            while (!head.endsWith("\r\n\r\n")) head.append(input.read().toChar())
            val codes = InflaterInputStream(input).readBytes()
            val reply = vector("split/reply").readBytes()
            val start = "HTTP/1.1 $status X\r\nConnection: close\r\nContent-Length: ${reply.size}\r\n\r\n"
            client.getOutputStream().write(start.toByteArray() + reply)
            "$head" to codes
        }
    }

    @Test
    fun `a split model sends Python's tensor, and falls back only when the link fails`() {
        assertScoresArePythons("split/whole", LoadOptions())
        assertFailsWith<InputException> { Edgekit.loadClassifier(vector("split/device")) }
        ServerSocket(0, 1, InetAddress.getByName("127.0.0.1")).use { server ->
            val failures = ArrayList<LinkException>()
            val options = LoadOptions(server = "http://127.0.0.1:${server.localPort}/v1", apiKey = "secret")
            options.onLinkFailure = LinkListener(failures::add)
            val request = server.answer(200)
            assertScoresArePythons("split/device", options)
            val (head, codes) = request.get()
            listOf("POST /v1/split ", "Bearer secret", "edgekit-bits: 8").forEach { assertContains(head, it) }
            assertContentEquals(vector("split/codes").readBytes(), codes)

            server.answer(503)
            assertFailsWith<LinkException> { assertScoresArePythons("split/device", options) }
            server.answer(302)
            assertFailsWith<LinkException> { assertScoresArePythons("split/device", options) }
            server.answer(404)
            assertFailsWith<InputException> { assertScoresArePythons("split/whole", options) }
            server.answer(503)
            assertScoresArePythons("split/whole", options)
            assertEquals(1, failures.size)
        }
    }
}
