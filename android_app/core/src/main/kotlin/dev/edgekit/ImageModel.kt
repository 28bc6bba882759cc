package dev.edgekit

import dev.edgekit.binding.Memory

/** The result must fit an app's heap. */
private const val MOST_PIXELS = 64_000_000L

/** A picture of any size from a picture, in tiles that overlap. */
public class ImageModel internal constructor(bundle: ModelBundle, options: LoadOptions) : GraphModel(bundle, options) {
    /** How many times as wide and as high the result is. */
    public val scale: Int = gate.step { it.scale }

    /** The result has the picture's transparent parts, at its own size. */
    public fun predict(picture: Picture): Picture = predict(Frame(picture))

    /** The result is upright. */
    public fun predict(frame: Frame): Picture {
        val pixels = frame.pixelCount.toLong() * scale * scale
        requireInput(pixels <= MOST_PIXELS) { "The result would have $pixels pixels, and the limit is $MOST_PIXELS." }
        return Memory(pixels * Int.SIZE_BYTES).use { made ->
            val result = predicted(frame, """{"format": "bgra"}""", made)
            Picture(result.width, result.height, IntArray(pixels.toInt()).also { made.bytes.asIntBuffer().get(it) })
        }
    }
}
