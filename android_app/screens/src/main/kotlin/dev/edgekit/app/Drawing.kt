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
private const val LINE_PIXELS = 4f

/** The picture with its longer side at the size that the screen needs. */
internal fun previewOf(bitmap: Bitmap): Bitmap {
    val scale = PREVIEW_PIXELS.toDouble() / maxOf(bitmap.width, bitmap.height)
    val (width, height) = listOf(bitmap.width, bitmap.height).map { maxOf((it * scale).toInt(), 1) }
    return Bitmap.createScaledBitmap(bitmap, width, height, true)
}

/** A preview of the photo with each box and its label. */
internal fun withBoxes(photo: Bitmap, detections: List<Detection>): Bitmap =
    previewOf(photo).copy(Bitmap.Config.ARGB_8888, true).apply {
        Canvas(this).drawBoxes(detections, width.toFloat() / photo.width, width, LINE_PIXELS)
    }

/** Draws over a picture that is shown [scale] times as large, and [shownWidth] wide. The best box is on top. */
internal fun Canvas.drawBoxes(detections: List<Detection>, scale: Float, shownWidth: Int, linePixels: Float) {
    val paint = Paint(Paint.ANTI_ALIAS_FLAG).apply {
        strokeWidth = linePixels
        textSize = 6 * linePixels
    }
    for (found in detections.asReversed()) {
        val box = found.box.run { RectF(left * scale, top * scale, right * scale, bottom * scale) }
        val colour = Color.HSVToColor(floatArrayOf((found.index * GOLDEN_TURN).mod(360f), 0.85f, 1f))
        paint.color = colour
        paint.style = Paint.Style.STROKE
        drawRect(box, paint)
        paint.style = Paint.Style.FILL
        val caption = "%s %.0f%%".format(found.label, 100 * found.score)
        val (across, down) = paint.measureText(caption) + 2 * linePixels to paint.textSize + 2 * linePixels
        val left = maxOf(minOf(box.left, shownWidth - across), 0f)
        val top = maxOf(box.top - down, 0f)
        drawRect(left, top, left + across, top + down, paint)
        paint.color = if (Color.luminance(colour) > 0.25f) Color.BLACK else Color.WHITE
        drawText(caption, left + linePixels, top + paint.textSize, paint)
    }
}
