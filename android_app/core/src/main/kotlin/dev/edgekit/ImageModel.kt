package dev.edgekit

import dev.edgekit.vision.enlarged
import dev.edgekit.vision.grey
import dev.edgekit.vision.hasSmallGraph
import dev.edgekit.vision.withAlphaOf
import dev.edgekit.vision.withoutAlpha
import kotlin.math.round

private const val MOST_PIXELS = 64_000_000L

/** Where a tile lies along one side of the picture. It gives the pixels from [first] to before [end]. */
private class Span(val start: Int, val first: Int, val end: Int, val blend: Int)

/** A picture of any size from a picture, in tiles that overlap. Python's edgekit/vision/mosaic.py does the same. */
public class ImageModel internal constructor(bundle: ModelBundle, options: LoadOptions) : GraphModel(bundle, options) {
    private val recipe = checkNotNull(bundle.manifest.preprocess)
    private val output = checkNotNull(bundle.manifest.pictureOutput)
    private val takesSmallTiles = hasSmallGraph(bundle.manifest.parts[0], options.provider)

    /** How many times as wide and as high the result is. */
    public val scale: Int = output.scale

    /** The result has the picture's transparent parts, at its own size. */
    public fun predict(picture: Picture): Picture = gate.call {
        val pixels = picture.width.toLong() * picture.height * scale * scale
        requireInput(pixels <= MOST_PIXELS) { "The result would have $pixels pixels, and the limit is $MOST_PIXELS." }
        if (picture.isOpaque) madeFrom(picture) else madeFrom(picture.withoutAlpha()).withAlphaOf(picture)
    }

    private fun madeFrom(picture: Picture): Picture {
        val (height, width) = recipe.size
        val made = inSmallTiles(picture) ?: inTiles(picture, width, height)
        return if (output.channels == "grey" && recipe.channels == "grey") inColour(made, picture) else made
    }

    private fun inSmallTiles(picture: Picture): Picture? {
        val (height, width) = recipe.size
        if (!takesSmallTiles || (picture.width >= width && picture.height >= height)) return null
        return try {
            inTiles(picture, minOf(width, picture.width), minOf(height, picture.height))
        } catch (_: EdgekitException) {
            null // A model with strides takes only some sizes.
        }
    }

    private fun inTiles(picture: Picture, width: Int, height: Int): Picture {
        val canvas = Picture(scale * picture.width, scale * picture.height, IntArray(picture.argb.size * scale * scale))
        for (row in spans(picture.height, height)) {
            for (column in spans(picture.width, width)) {
                val tile = picture.mirroredCrop(column.start, row.start, width, height)
                val values = finiteValues(compute(inputOf(tile))[0])
                requireBundle(values.size == output.mean.size * tile.argb.size * scale * scale) {
                    "The model's output is no picture $scale times its input."
                }
                paste(values, scale * width, canvas, row, column)
            }
        }
        return canvas
    }

    /** The first tile begins at the edge and the last ends at the other, also if the side is shorter than one. */
    private fun spans(length: Int, tile: Int): List<Span> {
        if (length == tile) return listOf(Span(0, 0, length, 0))
        if (length < tile) {
            val blend = minOf(output.blend, length / 2)
            val middle = (length - blend) / 2
            return listOf(Span(0, 0, middle + blend, 0), Span(length - tile, middle, length, blend))
        }
        val (margin, stride, last) = listOf(output.margin, tile - output.overlap, length - tile)
        val inner = (stride until last step stride).map { Span(it, it + margin, it + tile - margin, output.blend) }
        return listOf(Span(0, 0, tile - margin, 0)) + inner + Span(last, last + margin, length, output.blend)
    }

    /** Along a side of the result, a tile fades in over those before it. */
    private fun Span.opacityAt(place: Int) = minOf((place - scale * first + 1f) / (scale * blend + 1), 1f)

    private fun paste(values: FloatArray, valuesInRow: Int, canvas: Picture, row: Span, column: Span) {
        val count = output.mean.size
        val area = values.size / count
        for (y in scale * row.first until scale * row.end) {
            for (x in scale * column.first until scale * column.end) {
                val opacity = row.opacityAt(y) * column.opacityAt(x)
                val from = (y - scale * row.start) * valuesInRow + x - scale * column.start
                val to = y * canvas.width + x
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
        val plain = picture.enlarged(brightness.width, brightness.height, output.filter).argb
        for (at in plain.indices) {
            val change = (brightness.argb[at] and 255) - grey(plain[at])
            brightness.argb[at] = rgb { shift -> ((plain[at] shr shift and 255) + change).coerceIn(0, 255) }
        }
        return brightness
    }
}

/** Beyond its edges, the picture goes on as its mirror image. */
private fun Picture.mirroredCrop(left: Int, top: Int, across: Int, down: Int): Picture {
    fun inside(place: Int, length: Int) = place.mod(2 * length).let { minOf(it, 2 * length - 1 - it) }

    val columns = IntArray(across) { inside(left + it, width) }
    val rows = IntArray(down) { inside(top + it, height) }
    return Picture(across, down, IntArray(across * down) { argb[rows[it / across] * width + columns[it % across]] })
}
