package dev.edgekit.app

import android.graphics.Bitmap
import android.graphics.Typeface
import android.graphics.drawable.ClipDrawable
import android.view.Gravity
import android.view.View
import android.view.ViewGroup.LayoutParams.MATCH_PARENT
import android.widget.ImageView
import android.widget.LinearLayout
import android.widget.TextView
import dev.edgekit.Prediction

private const val FULL_LEVEL = 10_000

internal fun Look.thumbnail(photo: Bitmap?) = ImageView(context).apply {
    contentDescription = "Your photo"
    scaleType = ImageView.ScaleType.CENTER_CROP
    background = rounded(outline, 16)
    clipToOutline = true
    setImageBitmap(photo)
}

/** The conversation, with the user on one side and the model on the other. */
internal class Bubbles(private val look: Look) {
    val root = look.column { with(look) { pad(14, 8) } }
    private var shown = emptyList<Bubble>()

    /** Returns whether anything changed. A reply that grows keeps its view. */
    fun show(bubbles: List<Bubble>): Boolean {
        if (bubbles == shown) return false
        val same = bubbles.zip(shown).takeWhile { (new, old) -> new == old }.size
        val grown = textOf(bubbles.getOrNull(same))
        if (grown != null && bubbles.size == shown.size && bubbles[same]::class == shown[same]::class) {
            (root.getChildAt(same) as TextView).text = grown
        } else {
            root.removeViews(same, shown.size - same)
            bubbles.drop(same).forEach(::append)
        }
        shown = bubbles
        return true
    }

    /** Returns null for a bubble that cannot grow. */
    private fun textOf(bubble: Bubble?) =
        ((bubble as? Bubble.Reply)?.text ?: (bubble as? Bubble.Json)?.text)?.trim()?.ifEmpty { "…" }

    private fun append(bubble: Bubble): Unit = with(look) {
        when (bubble) {
            is Bubble.Question -> root.add(speech(bubble.text, onAccent, accent), 8, side = Gravity.END)

            is Bubble.Reply -> root.add(speech(textOf(bubble), ink, card), 8, side = Gravity.START)

            is Bubble.Json -> root.add(speech(textOf(bubble), ink, card).apply(::setAsCode), 8, side = Gravity.START)

            is Bubble.Call -> root.add(toolCall(bubble), 8, side = Gravity.START)

            is Bubble.Notice -> root.add(
                speech(bubble.text, bad, washed(bad)).apply {
                    textSize = 14f
                },
                8,
                side = Gravity.CENTER
            )

            is Bubble.Photo -> root.add(thumbnail(bubble.preview), 8, size = 168, side = Gravity.END)

            is Bubble.Result -> root.add(
                thumbnail(bubble.picture).apply {
                    contentDescription = bubble.description
                    adjustViewBounds = true
                },
                8
            )

            is Bubble.Scores -> root.add(scores(bubble.predictions), 8)
        }
    }

    private fun speech(text: String?, colour: Int, ground: Int) = with(look) {
        label(text.orEmpty(), 16, colour).apply {
            background = rounded(ground, 18)
            maxWidth = minOf(resources.displayMetrics.widthPixels * 4 / 5, dp(520))
            setLineSpacing(0f, 1.12f)
            setTextIsSelectable(true)
            pad(14, 10)
        }
    }

    private fun setAsCode(view: TextView) {
        view.typeface = Typeface.MONOSPACE
        view.textSize = 13f
    }

    private fun toolCall(bubble: Bubble.Call) = with(look) {
        column {
            background = rounded(washed(accent), 18)
            pad(14, 10)
            add(label("Tool call", 12, accent, bold = true), side = Gravity.START)
            add(label(bubble.call, 13).apply(::setAsCode), 4, side = Gravity.START)
            add(label("→ ${bubble.result}", 13, faint).apply(::setAsCode), 2, side = Gravity.START)
        }
    }
}

/** A card with a bar for each label. */
internal fun Look.scores(predictions: List<Prediction>) = column {
    background = rounded(card, 18)
    setPadding(dp(16), dp(4), dp(16), dp(16))
    for (prediction in predictions) {
        val words = row {
            add(label(prediction.label, 15), grows = true)
            add(label("%.0f%%".format(100 * prediction.score), 14, faint), 8)
        }
        val bar = View(context).apply {
            background = rounded(outline, 3)
            foreground = ClipDrawable(rounded(accent, 3), Gravity.START, ClipDrawable.HORIZONTAL)
            foreground.level = (FULL_LEVEL * prediction.score).toInt()
        }
        add(words, 10)
        addView(bar, LinearLayout.LayoutParams(MATCH_PARENT, dp(5)).apply { topMargin = dp(4) })
    }
}
