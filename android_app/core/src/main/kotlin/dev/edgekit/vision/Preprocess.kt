package dev.edgekit.vision

import dev.edgekit.Picture
import dev.edgekit.bundle.Pixels
import dev.edgekit.bundle.Preprocess
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.requireBundle
import java.nio.ByteBuffer
import kotlin.math.round

private const val LETTERBOX_GREY = 0xFF727272.toInt()

/** Resizes, and crops the centre, with the arithmetic of timm and transformers. */
internal fun fitted(picture: Picture, recipe: Preprocess): Picture {
    val (height, width) = recipe.size
    if (recipe.fit == "letterbox") return letterboxed(picture, recipe)
    if (recipe.fit == "proportional") return inProportion(picture, recipe)

    fun half(spare: Int) = if (recipe.cropRounding == "even") round(spare / 2.0).toInt() else spare / 2

    val (down, across) = scaledSize(picture.height, picture.width, recipe)
    val opaque = picture.onWhite()
    val whole = if (recipe.fit == "tile") opaque.atLeast(width, height) else opaque.resized(across, down, recipe.filter)
    return whole.crop(half(whole.width - width), half(whole.height - height), width, height)
}

/** The left, top, width and height of a whole picture in the model's input. */
internal fun placeInInput(picture: Picture, recipe: Preprocess): List<Int> {
    val (height, width) = recipe.size
    if (recipe.fit != "letterbox") return listOf(0, 0, width, height)
    val ratio = minOf(width.toDouble() / picture.width, height.toDouble() / picture.height)
    val (across, down) = listOf(picture.width, picture.height).map { maxOf(round(it * ratio).toInt(), 1) }
    return listOf((width - across) / 2, (height - down) / 2, across, down)
}

/** Scales the whole picture, and rounds its sides as DETR's processor does. */
private fun inProportion(picture: Picture, recipe: Preprocess): Picture {
    val (short, long) = listOf(picture.width, picture.height).sorted()
    val wanted = recipe.size[0].toDouble()
    val isTooLong = long.toDouble() / short * wanted > recipe.longest
    val exact = if (isTooLong) recipe.longest.toDouble() * short / long else wanted
    val rounded = round(exact).toInt()
    val (less, more) = listOf(rounded, if (rounded == short) long else (exact * long / short).toInt())
        .map { maxOf(it - it % recipe.multiple, recipe.multiple) }
    val (across, down) = if (picture.height > picture.width) less to more else more to less
    return picture.onWhite().resized(across, down, recipe.filter)
}

private fun letterboxed(picture: Picture, recipe: Preprocess): Picture {
    val (height, width) = recipe.size
    val (left, top, across, down) = placeInInput(picture, recipe)
    val small = picture.onWhite().resized(across, down, recipe.filter).argb
    val boxed = IntArray(width * height) { LETTERBOX_GREY }
    for (row in 0 until down) small.copyInto(boxed, (top + row) * width + left, row * across, (row + 1) * across)
    return Picture(width, height, boxed)
}

/** Repeats the last row and column until the picture is this large. */
internal fun Picture.atLeast(leastWidth: Int, leastHeight: Int): Picture {
    if (width >= leastWidth && height >= leastHeight) return this
    val (across, down) = maxOf(width, leastWidth) to maxOf(height, leastHeight)
    val pixels =
        IntArray(across * down) { argb[minOf(it / across, height - 1) * width + minOf(it % across, width - 1)] }
    return Picture(across, down, pixels)
}

private fun scaledSize(height: Int, width: Int, recipe: Preprocess): List<Int> {
    if (recipe.fit == "stretch") return recipe.resize
    val (leastHeight, leastWidth) = recipe.resize
    val ratio = minOf(height.toDouble() / leastHeight, width.toDouble() / leastWidth)
    return listOf(height, width).map {
        (
            if (leastHeight ==
                leastWidth
            ) {
                leastHeight.toDouble() * it / minOf(height, width)
            } else {
                round(it / ratio)
            }
            ).toInt()
    }
}

/** A model's input for pictures of one size. A model that takes uint8 gets the pixels as they are. */
internal class InputBuffer(private val pixels: Pixels, val height: Int, val width: Int, private val dtype: String) {
    private val channels = pixels.mean.size
    private val buffer = direct(byteCount(dtype, channels.toLong(), height.toLong(), width.toLong()))

    init {
        requireBundle(dtype == "float32" || dtype == "uint8") { "The Kotlin runtime cannot give pictures as $dtype." }
    }

    fun fill(picture: Picture): ByteBuffer {
        val argb = picture.argb
        val isGrey = pixels.channels == "grey"
        val isBytes = dtype == "uint8"
        for (channel in 0 until channels) {
            val shift = 8 * if (pixels.channels == "bgr") channel else 2 - channel
            val values = FloatArray(256) { (it / 255f - pixels.mean[channel]) / pixels.std[channel] }
            val (first, stride) = if (pixels.layout == "nchw") channel * argb.size to 1 else channel to channels
            for (index in argb.indices) {
                val level = if (isGrey) grey(argb[index]) else argb[index] shr shift and 255
                val at = first + index * stride
                if (isBytes) buffer.put(at, level.toByte()) else buffer.putFloat(at * Float.SIZE_BYTES, values[level])
            }
        }
        return buffer
    }
}

/** ITU-R 601 luma, in 16 bits of fraction. */
internal fun grey(pixel: Int) =
    ((pixel shr 16 and 255) * 19595 + (pixel shr 8 and 255) * 38470 + (pixel and 255) * 7471 + 0x8000) shr 16
