package dev.edgekit

import java.nio.ByteBuffer
import kotlin.test.Test
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlinx.serialization.Serializable
import kotlinx.serialization.json.JsonPrimitive
import kotlinx.serialization.json.float

class FramesTest {
    @Serializable
    private class Case(
        val file: String,
        val width: Int,
        val height: Int,
        val format: String,
        val rotation: Int,
        val stride: Int,
        val colourRange: String,
        val scores: List<List<JsonPrimitive>>
    ) {
        fun frameOf(data: ByteBuffer): Frame {
            val (pixels, levels) = PixelFormat.valueOf(format.uppercase()) to
                ColourRange.valueOf(colourRange.uppercase())
            return Frame(data, width, height, pixels, rotation, stride, levels)
        }
    }

    @Test
    fun `each format gets Python's scores, from the heap and in place, on both runtimes`() {
        for ((bundle, tolerance) in mapOf("classifier" to 0f, "classifier-onnx" to 1e-4f)) {
            Edgekit.loadClassifier(vector(bundle)).use { model ->
                for (case in cases<Case>("frames")) {
                    val bytes = vector(case.file).readBytes()
                    val direct = ByteBuffer.allocateDirect(3 + bytes.size).put(ByteArray(3) + bytes).apply {
                        position(3)
                    }
                    for (data in listOf(ByteBuffer.wrap(bytes), direct, direct.asReadOnlyBuffer())) {
                        val found = model.predict(case.frameOf(data))
                        assertEquals(case.scores.map { it[0].content }, found.map { it.label })
                        case.scores.zip(found) { theirs, ours -> assertEquals(theirs[1].float, ours.score, tolerance) }
                    }
                    assertEquals(3, direct.position())
                }
            }
        }
    }

    @Test
    fun `a mask and a made picture are upright`() {
        val upright = picture("1.png")
        val (width, height) = upright.height to upright.width
        val onItsSide = ByteBuffer.allocate(4 * width * height)
        for (at in 0 until width * height) {
            onItsSide.putInt(Integer.reverseBytes(upright.argb[at % width * height + height - 1 - at / width]))
        }
        val frame = Frame(onItsSide.array(), width, height, PixelFormat.BGRA, rotation = 90)
        Edgekit.loadImageModel(vector("enlarger")).use {
            val (wanted, made) = it.predict(upright) to it.predict(frame)
            assertEquals(wanted.width to wanted.height, made.width to made.height)
            assertContentEquals(wanted.argb, made.argb)
        }
        Edgekit.loadSegmenter(vector("segmenter")).use {
            val (wanted, found) = it.predict(upright) to it.predict(frame)
            assertEquals(wanted.width to wanted.height, found.width to found.height)
            assertEquals(1.0, wanted.mask.zip(found.mask).count { (a, b) -> a == b } / (1.0 * width * height), 0.01)
        }
    }

    @Test
    fun `a frame that cannot be read is refused, and the model goes on`() {
        Edgekit.loadSegmenter(vector("segmenter")).use { model ->
            val whole = ByteArray(8 * 6 * 3 / 2)
            val short = Chroma(ByteBuffer.allocateDirect(12), ByteBuffer.allocateDirect(11), 4, 1)
            val faults = listOf(
                { Frame(whole.copyOf(whole.size - 1), 8, 6, PixelFormat.NV21) },
                { Frame(whole, 8, 6, PixelFormat.NV21, stride = 10) },
                { Frame(whole, 8, 6, PixelFormat.NV21, stride = -8) },
                { Frame(whole, 8, 6, PixelFormat.NV21, rotation = 45) },
                { Frame(whole, 8, 6, PixelFormat.RGBA) },
                { Frame(whole, -8, -6, PixelFormat.I420) },
                { Frame(whole, 80_000, 60_000, PixelFormat.I420) },
                { Frame(ByteBuffer.wrap(whole), short, 8, 6) }
            )
            for (fault in faults) assertFailsWith<InputException> { model.predict(fault()) }
            assertEquals(48, model.predict(Frame(whole, 8, 6, PixelFormat.NV21)).mask.size)
        }
    }
}
