package dev.edgekit

import dev.edgekit.vision.atLeast
import dev.edgekit.vision.grey
import dev.edgekit.vision.resized
import kotlin.math.round

private const val MOST_PIXELS = 64_000_000L

/** A picture of any size from a picture, in tiles that overlap. Python's edgekit/vision/mosaic.py does the same. */
public class ImageModel internal constructor(bundle: ModelBundle, options: LoadOptions) : GraphModel(bundle, options) {
    private val recipe = checkNotNull(bundle.manifest.preprocess)
    private val output = checkNotNull(bundle.manifest.pictureOutput)
    private val tileHeight = recipe.size[0]
    private val tileWidth = recipe.size[1]

    /** How many times as wide and as high the result is. */
    public val scale: Int = output.scale

    public fun predict(picture: Picture): Picture = gate.call {
        val opaque = picture.onWhite()
        val pixels = maxOf(picture.width, tileWidth).toLong() * maxOf(picture.height, tileHeight) * scale * scale
        requireInput(pixels <= MOST_PIXELS) { "The result would have $pixels pixels, and the limit is $MOST_PIXELS." }
        val whole = opaque.atLeast(tileWidth, tileHeight)
        val canvas = Picture(scale * whole.width, scale * whole.height, IntArray(pixels.toInt()))
        for (top in starts(whole.height, tileHeight)) {
            for (left in starts(whole.width, tileWidth)) {
                val values = finiteValues(compute(preprocess(whole.crop(left, top, tileWidth, tileHeight)))[0])
                paste(values, canvas, left, top)
            }
        }
        val made = if (whole === opaque) canvas else canvas.crop(0, 0, scale * picture.width, scale * picture.height)
        if (output.channels == "grey" && recipe.channels == "grey") inColour(made, opaque) else made
    }

    /** The last tile ends at the edge, as the first begins there. */
    private fun starts(length: Int, tile: Int) = (0 until length - tile step tile - output.overlap) + (length - tile)

    /** Along a side of a tile's output: its margins are left out, and its beginning fades in. */
    private fun opacities(start: Int, tile: Int, length: Int): FloatArray {
        val margin = scale * output.margin
        val end = scale * tile - if (scale * (start + tile) < length) margin else 0
        return FloatArray(end) {
            if (start ==
                0
            ) {
                1f
            } else {
                ((it - margin + 1f) / (scale * output.blend + 1)).coerceIn(0f, 1f)
            }
        }
    }

    private fun paste(values: FloatArray, canvas: Picture, left: Int, top: Int) {
        val count = output.mean.size
        val area = scale * tileHeight * scale * tileWidth
        requireBundle(values.size == count * area) { "The model's output is no picture $scale times its input." }
        val across = opacities(left, tileWidth, canvas.width)
        for ((row, down) in opacities(top, tileHeight, canvas.height).withIndex()) {
            for (column in across.indices) {
                val opacity = down * across[column]
                val from = row * scale * tileWidth + column
                val to = (scale * top + row) * canvas.width + scale * left + column
                canvas.argb[to] = rgb { shift ->
                    val channel = minOf(if (output.channels == "bgr") shift / 8 else 2 - shift / 8, count - 1)
                    val value = values[if (output.layout == "nchw") channel * area + from else from * count + channel]
                    val level = 255 * (value * output.std[channel] + output.mean[channel]).coerceIn(0f, 1f)
                    round(opacity * level + (1 - opacity) * (canvas.argb[to] shr shift and 255)).toInt()
                }
            }
        }
    }

    /** Gives the model's brightness the colours of the picture as a plain filter enlarges it. */
    private fun inColour(brightness: Picture, picture: Picture): Picture {
        val plain = picture.resized(brightness.width, brightness.height, output.filter).argb
        for (at in plain.indices) {
            val change = (brightness.argb[at] and 255) - grey(plain[at])
            brightness.argb[at] = rgb { shift -> ((plain[at] shr shift and 255) + change).coerceIn(0, 255) }
        }
        return brightness
    }
}
