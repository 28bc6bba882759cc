package dev.edgekit.vision

import dev.edgekit.Picture
import dev.edgekit.bundle.Pixels
import dev.edgekit.bundle.Preprocess
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.requireBundle
import java.nio.ByteBuffer
import kotlin.math.round

/** Resizes, and crops the centre, with the arithmetic of timm and transformers. */
internal fun fitted(picture: Picture, recipe: Preprocess): Picture {
    val (down, across) = scaledSize(picture.height, picture.width, recipe)
    val (height, width) = recipe.size

    fun half(spare: Int) = if (recipe.cropRounding == "even") round(spare / 2.0).toInt() else spare / 2

    return picture.onWhite().resized(
        across,
        down,
        recipe.filter
    ).crop(half(across - width), half(down - height), width, height)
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
internal class InputBuffer(private val pixels: Pixels, height: Int, width: Int, private val dtype: String) {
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

    /** ITU-R 601 luma, in 16 bits of fraction. */
    private fun grey(pixel: Int) =
        ((pixel shr 16 and 255) * 19595 + (pixel shr 8 and 255) * 38470 + (pixel and 255) * 7471 + 0x8000) shr 16
}
