package dev.edgekit.android

import android.content.Context
import android.graphics.Bitmap
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.net.Uri
import dev.edgekit.InputException
import dev.edgekit.Picture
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
