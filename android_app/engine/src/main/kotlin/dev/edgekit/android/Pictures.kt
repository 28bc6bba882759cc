package dev.edgekit.android

import android.content.Context
import android.graphics.Bitmap
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.graphics.ImageFormat
import android.media.Image
import android.net.Uri
import dev.edgekit.Chroma
import dev.edgekit.ColourRange
import dev.edgekit.Frame
import dev.edgekit.InputException
import dev.edgekit.Picture
import dev.edgekit.PixelFormat
import java.io.ByteArrayOutputStream
import java.io.IOException
import java.nio.ByteBuffer
import kotlin.math.ceil
import kotlin.math.sqrt

/** A usual camera's photo. Many more would not fit an app's heap. */
private const val MAX_PIXELS = 13e6
private const val MAX_MB = 64

public object Pictures {
    /** The bitmap must be upright. `BitmapFactory` ignores a photo's orientation, and [read] does not. */
    @JvmStatic
    public fun of(bitmap: Bitmap): Picture {
        if (bitmap.isRecycled) throw InputException("The bitmap has been recycled.")
        val isOnGpu = bitmap.config == Bitmap.Config.HARDWARE
        val readable = if (isOnGpu) bitmap.copy(Bitmap.Config.ARGB_8888, false) else bitmap
        val argb = IntArray(bitmap.width * bitmap.height)
        readable.getPixels(argb, 0, bitmap.width, 0, 0, bitmap.width, bitmap.height)
        if (readable !== bitmap) readable.recycle()
        return Picture(bitmap.width, bitmap.height, argb)
    }

    /**
     * An image of `YUV_420_888` or `RGBA_8888`, within its crop rectangle. It is read in place, so close it only after
     * the model has returned. [rotation] is the clockwise degrees that make it upright.
     */
    @JvmStatic
    @JvmOverloads
    public fun of(image: Image, rotation: Int = 0, colourRange: ColourRange = ColourRange.FULL): Frame = try {
        val crop = image.cropRect
        val (width, height) = crop.width() to crop.height()
        when (image.format) {
            ImageFormat.YUV_420_888 -> {
                val (y, u, v) = image.planes
                val chroma = chromaOf(u, v, crop.left / 2, crop.top / 2, (width + 1) / 2, (height + 1) / 2)
                Frame(y.from(crop.left, crop.top), chroma, width, height, rotation, y.rowStride, colourRange)
            }

            android.graphics.PixelFormat.RGBA_8888 -> image.planes[0].run {
                Frame(from(crop.left, crop.top), width, height, PixelFormat.RGBA, rotation, rowStride)
            }

            else -> throw InputException("The image has format ${image.format}. Ask for YUV_420_888 or RGBA_8888.")
        }
    } catch (error: IllegalStateException) {
        throw InputException("The image has been closed.", error)
    }

    /** Upright, in sRGB, and shrunk by a whole factor if it has over 13 megapixels. */
    @JvmStatic
    public fun read(context: Context, uri: Uri): Picture = bitmap(context, uri).run { of(this).also { recycle() } }

    /** The same as a bitmap, for an app that shows the photo too. */
    @JvmStatic
    public fun bitmap(context: Context, uri: Uri): Bitmap = try {
        ImageDecoder.decodeBitmap(ImageDecoder.createSource(contentOf(context, uri))) { decoder, info, _ ->
            if (info.isAnimated) throw InputException("$uri has several frames, and a model takes one picture.")
            decoder.allocator = ImageDecoder.ALLOCATOR_SOFTWARE
            decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB))
            decoder.setTargetSampleSize(ceil(sqrt(info.size.width / MAX_PIXELS * info.size.height)).toInt())
        }
    } catch (error: IOException) {
        throw InputException("$uri is not a picture that can be read: ${error.message}", error)
    }

    private fun contentOf(context: Context, uri: Uri): ByteBuffer {
        val content = ByteArrayOutputStream()
        val block = ByteArray(DEFAULT_BUFFER_SIZE)
        (context.contentResolver.openInputStream(uri) ?: throw IOException("its provider has crashed")).use { input ->
            for (count in generateSequence { input.read(block).takeIf { it >= 0 } }) {
                if (content.size() + count > MAX_MB shl 20) throw IOException("it is over $MAX_MB MB")
                content.write(block, 0, count)
            }
        }
        return ByteBuffer.wrap(content.toByteArray())
    }
}

/** The plane's bytes from one of its samples on. */
private fun Image.Plane.from(column: Int, row: Int): ByteBuffer =
    buffer.duplicate().apply { position(minOf(row * rowStride + column * pixelStride, limit())) }

/** Android gives U and V the same strides. The library reads samples up to two bytes apart, so others are packed. */
private fun chromaOf(u: Image.Plane, v: Image.Plane, left: Int, top: Int, columns: Int, rows: Int): Chroma {
    val (stride, step) = u.rowStride to u.pixelStride
    if (step <= 2) return Chroma(u.from(left, top), v.from(left, top), stride, step)

    fun packed(plane: ByteBuffer) =
        ByteBuffer.wrap(ByteArray(columns * rows) { plane[it / columns * stride + it % columns * step] })

    return Chroma(packed(u.from(left, top).slice()), packed(v.from(left, top).slice()), columns, 1)
}
