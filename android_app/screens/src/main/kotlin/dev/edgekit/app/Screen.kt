package dev.edgekit.app

import android.content.Context
import android.view.Gravity
import android.view.View
import android.view.ViewGroup.LayoutParams.MATCH_PARENT
import android.view.ViewGroup.LayoutParams.WRAP_CONTENT
import android.widget.Button
import android.widget.EditText
import android.widget.FrameLayout
import android.widget.LinearLayout
import android.widget.ScrollView
import android.widget.TextView

private const val MARGIN_DP = 12

/** The app's one screen, in the framework's own views. */
internal class Screen(private val context: Context) {
    private val margin = (MARGIN_DP * context.resources.displayMetrics.density).toInt()
    val choose = button("Choose a bundle")
    val photo = button("Photo")
    val send = button("Send")
    val stop = button("Stop")
    val input = EditText(context).apply { hint = "Message" }
    val status = TextView(context)
    val thermal = TextView(context)
    val transcript = TextView(context).apply {
        textSize = 17f
        setTextColor(input.textColors.defaultColor)
        setPadding(0, margin, 0, margin)
        setTextIsSelectable(true)
    }
    private val scroll = ScrollView(context).apply { addView(transcript) }

    val root = FrameLayout(context).apply {
        fitsSystemWindows = true
        val column = LinearLayout(context).apply {
            orientation = LinearLayout.VERTICAL
            setPadding(margin, margin, margin, margin)
            addView(choose)
            addView(row(status, thermal))
            addView(scroll, LinearLayout.LayoutParams(MATCH_PARENT, 0, 1f))
            addView(row(input, photo, send, stop))
        }
        addView(column)
    }

    fun show(state: State) {
        val idle = !state.busy
        choose.text = state.title ?: "Choose a bundle"
        choose.isEnabled = idle && state.shelf.isNotEmpty()
        status.text = state.status
        photo.isEnabled = idle && state.takesPictures
        send.isEnabled = idle && state.takesText
        input.isEnabled = state.takesText
        val stoppable = state.busy && state.takesText
        send.visibility = if (stoppable) View.GONE else View.VISIBLE
        stop.visibility = if (stoppable) View.VISIBLE else View.GONE
        root.keepScreenOn = state.busy
        transcript.hint =
            "There are no bundles here. On a computer, run: edgekit push BUNDLE".takeIf { state.shelf.isEmpty() }
        if (transcript.text.toString() != state.transcript) {
            transcript.text = state.transcript
            scroll.post { scroll.scrollTo(0, transcript.bottom) }
        }
    }

    private fun button(label: String) = Button(context).apply {
        text = label
        isAllCaps = false
    }

    private fun row(wide: View, vararg others: View) = LinearLayout(context).apply {
        gravity = Gravity.CENTER_VERTICAL
        addView(wide, LinearLayout.LayoutParams(0, WRAP_CONTENT, 1f))
        others.forEach(::addView)
    }
}
