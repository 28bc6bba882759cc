package dev.edgekit.app

import android.content.Context
import android.content.res.ColorStateList
import android.content.res.Configuration
import android.graphics.Typeface
import android.graphics.drawable.Drawable
import android.graphics.drawable.GradientDrawable
import android.graphics.drawable.RippleDrawable
import android.text.TextUtils
import android.view.ContextThemeWrapper
import android.view.Gravity
import android.view.View
import android.view.ViewGroup.LayoutParams.MATCH_PARENT
import android.view.ViewGroup.LayoutParams.WRAP_CONTENT
import android.widget.LinearLayout
import android.widget.TextView

/** The app's colours and small views, in light or dark as the phone is set. It has no resources, and no libraries. */
internal class Look(base: Context) {
    val isDark =
        base.resources.configuration.uiMode and Configuration.UI_MODE_NIGHT_MASK == Configuration.UI_MODE_NIGHT_YES
    val context: Context = ContextThemeWrapper(
        base,
        if (isDark) android.R.style.Theme_Material_NoActionBar else android.R.style.Theme_Material_Light_NoActionBar
    )

    val page = colour(0xF4F5F9, 0x111318)
    val card = colour(0xFFFFFF, 0x1F232B)
    val ink = colour(0x171A21, 0xE6E8EE)
    val faint = colour(0x5D6472, 0x9BA2B1)
    val outline = colour(0xDFE2EA, 0x333945)
    val accent = colour(0x3451D1, 0xA9B9FF)
    val onAccent = colour(0xFFFFFF, 0x111A42)
    val good = colour(0x1A7443, 0x76D39D)
    val bad = colour(0xB3401B, 0xFFAB8A)

    private fun colour(light: Int, dark: Int) = (0xFF shl 24) or if (isDark) dark else light

    /** The same colour, as a pale ground for it. */
    fun washed(colour: Int) = (colour and 0xFFFFFF) or (0x22 shl 24)

    fun dp(size: Int) = (size * context.resources.displayMetrics.density).toInt()

    fun rounded(fill: Int, radius: Int) = GradientDrawable().apply {
        setColor(fill)
        cornerRadius = dp(radius).toFloat()
    }

    fun pressable(fill: Int, radius: Int): Drawable =
        RippleDrawable(ColorStateList.valueOf(washed(ink)), rounded(fill, radius), rounded(ink, radius))

    fun label(content: String, size: Int, colour: Int = ink, bold: Boolean = false) = TextView(context).apply {
        text = content
        textSize = size.toFloat()
        setTextColor(colour)
        if (bold) typeface = Typeface.create("sans-serif-medium", Typeface.NORMAL)
    }

    /** A label that is cut short where it would wrap. */
    fun line(size: Int, colour: Int = ink, bold: Boolean = false) = label("", size, colour, bold).apply {
        isSingleLine = true
        ellipsize = TextUtils.TruncateAt.END
    }

    fun column(fill: LinearLayout.() -> Unit) = LinearLayout(context).apply {
        orientation = LinearLayout.VERTICAL
        fill()
    }

    fun row(fill: LinearLayout.() -> Unit) = LinearLayout(context).apply {
        gravity = Gravity.CENTER_VERTICAL
        fill()
    }

    fun View.pad(sides: Int, ends: Int) = setPadding(dp(sides), dp(ends), dp(sides), dp(ends))

    /** Adds a view after a gap. One that [grows] takes the room that is left along the layout. */
    fun LinearLayout.add(view: View, gap: Int = 0, grows: Boolean = false, size: Int? = null, side: Int? = null) {
        val isColumn = orientation == LinearLayout.VERTICAL
        val along = size?.let(::dp) ?: if (grows) 0 else WRAP_CONTENT
        val across = size?.let(::dp) ?: if (isColumn && side == null) MATCH_PARENT else WRAP_CONTENT
        val place = LinearLayout.LayoutParams(if (isColumn) across else along, if (isColumn) along else across)
        place.weight = if (grows) 1f else 0f
        side?.let { place.gravity = it }
        if (isColumn) place.topMargin = dp(gap) else place.marginStart = dp(gap)
        addView(view, place)
    }
}

internal var View.isShowing: Boolean
    get() = visibility == View.VISIBLE
    set(shown) {
        visibility = if (shown) View.VISIBLE else View.GONE
    }
