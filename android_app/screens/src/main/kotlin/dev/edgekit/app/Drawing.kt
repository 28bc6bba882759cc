package dev.edgekit.app

import android.graphics.Bitmap
import android.graphics.Canvas
import android.graphics.Color
import android.graphics.Paint
import android.graphics.RectF
import dev.edgekit.Detection

private const val PREVIEW_PIXELS = 640

/** Classes with near numbers get far hues. */
private const val GOLDEN_TURN = 222.5f
private const val TEXT_PIXELS = 24f
private const val LINE_PIXELS = 4f

/** The picture with its longer side at the size that the screen needs. */
internal fun previewOf(bitmap: Bitmap): Bitmap {
    val scale = PREVIEW_PIXELS.toDouble() / maxOf(bitmap.width, bitmap.height)
    val (width, height) = listOf(bitmap.width, bitmap.height).map { maxOf((it * scale).toInt(), 1) }
    return Bitmap.createScaledBitmap(bitmap, width, height, true)
}

/** A preview of the photo with each box and its label. The best is on top. */
internal fun withBoxes(photo: Bitmap, detections: List<Detection>): Bitmap {
    val drawn = previewOf(photo).copy(Bitmap.Config.ARGB_8888, true)
    val canvas = Canvas(drawn)
    val scale = drawn.width.toFloat() / photo.width
    val paint = Paint(Paint.ANTI_ALIAS_FLAG).apply {
        strokeWidth = LINE_PIXELS
        textSize = TEXT_PIXELS
    }
    for (found in detections.asReversed()) {
        val box = found.box.run { RectF(left * scale, top * scale, right * scale, bottom * scale) }
        val colour = Color.HSVToColor(floatArrayOf((found.index * GOLDEN_TURN).mod(360f), 0.85f, 1f))
        paint.color = colour
        paint.style = Paint.Style.STROKE
        canvas.drawRect(box, paint)
        paint.style = Paint.Style.FILL
        val caption = "%s %.0f%%".format(found.label, 100 * found.score)
        val (width, height) = paint.measureText(caption) + 2 * LINE_PIXELS to TEXT_PIXELS + 2 * LINE_PIXELS
        val left = maxOf(minOf(box.left, drawn.width - width), 0f)
        val top = maxOf(box.top - height, 0f)
        canvas.drawRect(left, top, left + width, top + height, paint)
        paint.color = if (Color.luminance(colour) > 0.25f) Color.BLACK else Color.WHITE
        canvas.drawText(caption, left + LINE_PIXELS, top + TEXT_PIXELS, paint)
    }
    return drawn
}
