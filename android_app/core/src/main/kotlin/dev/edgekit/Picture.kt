package dev.edgekit

/**
 * An upright picture, row by row, as `Bitmap.getPixels` and `BufferedImage.getRGB` give it.
 * Transparent parts count as white, but an [ImageModel] keeps them. [argb] is not copied, so leave it as it is.
 */
public class Picture(public val width: Int, public val height: Int, internal val argb: IntArray) {
    init {
        requireInput(width > 0 && height > 0 && width.toLong() * height == argb.size.toLong()) {
            "A picture of $width x $height cannot have ${argb.size} pixels."
        }
    }

    /** A copy of its pixels, as `Bitmap.createBitmap` takes them. */
    public fun toArgb(): IntArray = argb.copyOf()

    internal val isOpaque: Boolean get() = argb.all { it ushr 24 == 255 }

    internal fun onWhite(): Picture {
        if (isOpaque) return this
        val blended = IntArray(argb.size) { index ->
            val alpha = argb[index] ushr 24
            rgb { shift -> ((argb[index] shr shift and 255) * alpha + 255 * (255 - alpha) + 127) / 255 }
        }
        return Picture(width, height, blended)
    }

    internal fun crop(left: Int, top: Int, across: Int, down: Int) =
        Picture(across, down, IntArray(across * down) { argb[(top + it / across) * width + left + it % across] })
}

/** An opaque pixel, from the value of the channel at each shift. */
internal inline fun rgb(channel: (Int) -> Int): Int =
    (255 shl 24) or (channel(16) shl 16) or (channel(8) shl 8) or channel(0)
