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
}
