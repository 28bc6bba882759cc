package dev.edgekit

import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.IntBuffer

/** The order of a pixel's bytes, or a layout of YUV 4:2:0. These are `edgekit_pixels`, in its order. */
public enum class PixelFormat { RGB, RGBA, BGRA, NV21, NV12, I420 }

public enum class ColourRange {
    /** Y goes from 0 to 255, as from Android's cameras. */
    FULL,

    /** Y goes from 16 to 235, as in most videos. */
    LIMITED
}

/** U and V that lie apart from Y. The strides are the bytes to the next row, and to the next sample, which is 1 or 2. */
public class Chroma(u: ByteBuffer, v: ByteBuffer, internal val stride: Int, internal val pixelStride: Int) {
    internal val u: ByteBuffer = u.slice()
    internal val v: ByteBuffer = v.slice()
}

/**
 * Pixels as a camera or a video gives them. A buffer counts from its position to its limit, and must stay as it is
 * until the model has returned. A direct one is read in place.
 *
 * [width] and [height] are those before the turn. [rotation] is the clockwise degrees that make the frame upright,
 * and a model's results are in the pixels of that. `stride` is the bytes from one row to the next, or 0 for no gap.
 */
public class Frame private constructor(
    public val width: Int,
    public val height: Int,
    public val rotation: Int,
    internal val pixels: Buffer,
    internal val format: PixelFormat,
    internal val stride: Int = 0,
    internal val colourRange: ColourRange = ColourRange.FULL,
    internal val chroma: Chroma? = null
) {
    @JvmOverloads
    public constructor(
        data: ByteBuffer,
        width: Int,
        height: Int,
        format: PixelFormat,
        rotation: Int = 0,
        stride: Int = 0,
        colourRange: ColourRange = ColourRange.FULL
    ) : this(width, height, rotation, data.slice(), format, stride, colourRange)

    @JvmOverloads
    public constructor(
        data: ByteArray,
        width: Int,
        height: Int,
        format: PixelFormat,
        rotation: Int = 0,
        stride: Int = 0,
        colourRange: ColourRange = ColourRange.FULL
    ) : this(ByteBuffer.wrap(data), width, height, format, rotation, stride, colourRange)

    /** YUV 4:2:0 in three planes. */
    @JvmOverloads
    public constructor(
        y: ByteBuffer,
        chroma: Chroma,
        width: Int,
        height: Int,
        rotation: Int = 0,
        stride: Int = 0,
        colourRange: ColourRange = ColourRange.FULL
    ) : this(width, height, rotation, y.slice(), PixelFormat.I420, stride, colourRange, chroma)

    /** An int of ARGB lies in memory as BGRA, since every platform is little-endian. */
    internal constructor(picture: Picture) :
        this(picture.width, picture.height, 0, IntBuffer.wrap(picture.argb), PixelFormat.BGRA)

    /** The room for a result is made before the library checks the frame, so the count must be sane. */
    internal val pixelCount: Int = (width.toLong() * height).also {
        requireInput(width > 0 && height > 0) { "A frame cannot be $width x $height." }
        requireInput(it <= pixels.capacity()) { "${pixels.capacity()} bytes are too few for $width x $height pixels." }
    }.toInt()
}
