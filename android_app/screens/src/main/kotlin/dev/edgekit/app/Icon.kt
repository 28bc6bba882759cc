package dev.edgekit.app

import android.graphics.Canvas
import android.graphics.Paint
import android.graphics.Path
import android.view.View

/** Each is lines through points of a grid of 24 by 24. */
internal enum class Shape(vararg val lines: List<Int>) {
    BACK(listOf(19, 12, 5, 12), listOf(11, 6, 5, 12, 11, 18)),
    SEND(listOf(12, 19, 12, 5), listOf(6, 11, 12, 5, 18, 11)),
    STOP(listOf(7, 7, 17, 7, 17, 17, 7, 17, 7, 7)),
    REMOVE(listOf(7, 7, 17, 17), listOf(17, 7, 7, 17)),
    PHOTO(listOf(3, 5, 21, 5, 21, 19, 3, 19, 3, 5), listOf(3, 16, 9, 10, 14, 16, 17, 13, 21, 17)),
    CAMERA(
        listOf(3, 8, 7, 8, 9, 5, 15, 5, 17, 8, 21, 8, 21, 19, 3, 19, 3, 8),
        listOf(11, 10, 13, 10, 15, 12, 15, 14, 13, 16, 11, 16, 9, 14, 9, 12, 11, 10)
    ),
    CHAT(listOf(4, 5, 20, 5, 20, 16, 11, 16, 7, 20, 7, 16, 4, 16, 4, 5), listOf(8, 9, 16, 9), listOf(8, 12, 13, 12)),
    BOX(
        listOf(12, 3, 20, 7, 20, 17, 12, 21, 4, 17, 4, 7, 12, 3),
        listOf(4, 7, 12, 11, 20, 7),
        listOf(12, 11, 12, 21)
    )
}

/** A shape on a disc. With a [purpose], it is a button. */
internal class Icon(look: Look, shape: Shape, colour: Int, disc: Int = 0, purpose: String? = null) :
    View(look.context) {
    private val path = Path().apply {
        for (line in shape.lines) {
            moveTo(line[0].toFloat(), line[1].toFloat())
            line.drop(2).chunked(2) { (x, y) -> lineTo(x.toFloat(), y.toFloat()) }
        }
    }
    private val paint = Paint(Paint.ANTI_ALIAS_FLAG).apply {
        color = colour
        style = if (shape == Shape.STOP) Paint.Style.FILL_AND_STROKE else Paint.Style.STROKE
        strokeWidth = 1.9f
        strokeCap = Paint.Cap.ROUND
        strokeJoin = Paint.Join.ROUND
    }

    init {
        contentDescription = purpose
        background = if (purpose == null) look.rounded(disc, 100) else look.pressable(disc, 100)
    }

    override fun setEnabled(enabled: Boolean) {
        super.setEnabled(enabled)
        alpha = if (enabled) 1f else 0.35f
    }

    override fun onDraw(canvas: Canvas) {
        canvas.translate(width / 4f, height / 4f)
        canvas.scale(width / 48f, height / 48f)
        canvas.drawPath(path, paint)
    }
}
