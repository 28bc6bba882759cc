package dev.edgekit.vision

import dev.edgekit.Picture
import dev.edgekit.rgb

// Python's edgekit/vision/alpha.py does the same.

/** How far the visible colours are spread, in pixels. A model feels little from further away. */
private const val SPREAD = 16
private const val OPAQUE = 255 shl 24
private const val WHITE = -1

/** The colours, with the visible ones spread under the clear parts, whose own would be blurred into a fringe. */
internal fun Picture.withoutAlpha(): Picture {
    // A pixel is 0 until a colour reaches it.
    val colours = IntArray(argb.size) { if (argb[it] ushr 24 == 0) 0 else argb[it] or OPAQUE }

    fun take(at: Int, from: Int) {
        if (colours[at] == 0) colours[at] = colours[from]
    }

    // Each pass runs against the direction in which it spreads, so that a colour moves by one pixel.
    repeat(SPREAD) {
        for (at in colours.lastIndex downTo width) take(at, at - width)
        for (at in 0 until colours.size - width) take(at, at + width)
        for (row in colours.indices step width) {
            for (at in row + width - 1 downTo row + 1) take(at, at - 1)
            for (at in row until row + width - 1) take(at, at + 1)
        }
    }
    for (at in colours.indices) if (colours[at] == 0) colours[at] = WHITE
    return Picture(width, height, colours)
}

/** Gives this result the alpha channel of the picture that it was made from, scaled to fit. */
internal fun Picture.withAlphaOf(given: Picture): Picture {
    val asGrey = Picture(given.width, given.height, IntArray(given.argb.size) { at -> rgb { given.argb[at] ushr 24 } })
    val alphas = asGrey.enlarged(width, height, "bicubic").argb
    for (at in argb.indices) argb[at] = (alphas[at] shl 24) or (argb[at] and OPAQUE.inv())
    return this
}
