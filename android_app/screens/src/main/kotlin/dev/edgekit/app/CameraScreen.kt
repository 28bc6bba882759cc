package dev.edgekit.app

import android.graphics.Canvas
import android.graphics.Color
import android.util.Size
import android.view.Gravity
import android.view.Surface
import android.view.SurfaceHolder
import android.view.SurfaceView
import android.view.ViewGroup.LayoutParams.MATCH_PARENT
import android.view.ViewGroup.LayoutParams.WRAP_CONTENT
import android.widget.FrameLayout
import dev.edgekit.Detection

/** The camera's picture, what the model finds in it, and how long that takes. [onSurface] follows [surface]. */
internal class CameraScreen(private val look: Look, private val onSurface: () -> Unit) : SurfaceHolder.Callback {
    val back = Icon(look, Shape.BACK, look.ink, purpose = "Close the camera")
    val preview = SurfaceView(look.context).also { it.holder.addCallback(this) }

    /** Null unless the preview shows, and has the size of the lens's frames. */
    var surface: Surface? = null
        private set

    /** A half turn is no change of configuration, so each frame asks for this. */
    val displayQuarters: Int get() = root.display?.rotation ?: Surface.ROTATION_0

    private var lens: Lens? = null
    private val title = look.line(18, bold = true)
    private val status = look.line(13, look.faint)
    private val viewfinder = Viewfinder(look).apply { addView(preview) }
    private val scores = FrameLayout(look.context).apply { with(look) { pad(14, 14) } }

    val root = with(look) {
        val names = column {
            add(title)
            add(status)
        }
        val header = row {
            pad(6, 8)
            add(back, size = 48)
            add(names, 4, grows = true)
        }
        val stage = FrameLayout(context).apply {
            setBackgroundColor(Color.BLACK)
            addView(viewfinder, FrameLayout.LayoutParams(MATCH_PARENT, MATCH_PARENT, Gravity.CENTER))
            val across = minOf(dp(360), resources.displayMetrics.widthPixels)
            addView(scores, FrameLayout.LayoutParams(across, WRAP_CONTENT, Gravity.BOTTOM or Gravity.CENTER_HORIZONTAL))
        }
        column {
            keepScreenOn = true
            add(header)
            add(stage, grows = true)
        }
    }

    fun show(state: State) {
        lens = state.lens
        preview.isShowing = lens != null // A surface outlasts the hiding of a view around its own.
        val shown = state.lens ?: return
        preview.holder.setFixedSize(shown.size.width, shown.size.height)
        title.text = state.chosen?.name
        status.text = state.seen?.let { "%.1f ms per frame".format(it.meanMs) } ?: "Starting the camera…"
        viewfinder.show(shown.uprightSize(displayQuarters), state.seen?.detections.orEmpty())
        scores.removeAllViews()
        state.seen?.predictions?.takeIf { it.isNotEmpty() }?.let { scores.addView(look.scores(it)) }
    }

    override fun surfaceCreated(holder: SurfaceHolder) = Unit

    override fun surfaceChanged(holder: SurfaceHolder, format: Int, width: Int, height: Int) {
        surface = holder.surface.takeIf { Size(width, height) == lens?.size }
        onSurface()
    }

    override fun surfaceDestroyed(holder: SurfaceHolder) {
        surface = null
        onSurface()
    }
}

/** Has the shape of an upright frame, since Android turns the preview and stretches it to its view. */
private class Viewfinder(private val look: Look) : FrameLayout(look.context) {
    private var frame = Size(1, 1)
    private var detections = emptyList<Detection>()

    fun show(upright: Size, found: List<Detection>) {
        if (upright != frame) requestLayout()
        frame = upright
        detections = found
        contentDescription = found.joinToString { it.label }
        invalidate()
    }

    override fun onMeasure(widthSpec: Int, heightSpec: Int) {
        fun exactly(length: Float) = MeasureSpec.makeMeasureSpec(length.toInt(), MeasureSpec.EXACTLY)

        val (across, down) = listOf(widthSpec, heightSpec).map { MeasureSpec.getSize(it).toFloat() }
        val scale = minOf(across / frame.width, down / frame.height)
        super.onMeasure(exactly(scale * frame.width), exactly(scale * frame.height))
    }

    override fun dispatchDraw(canvas: Canvas) {
        super.dispatchDraw(canvas)
        canvas.drawBoxes(detections, width.toFloat() / frame.width, width, look.dp(2).toFloat())
    }
}
