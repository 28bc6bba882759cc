package dev.edgekit.vision

import dev.edgekit.BundleException
import dev.edgekit.Picture
import dev.edgekit.requireInput
import kotlin.math.PI
import kotlin.math.abs
import kotlin.math.cos
import kotlin.math.sin

// Models were trained on Pillow's resizing, which smooths when it shrinks. Android's own does not.

private const val MAX_PIXELS = 32_000_000
private const val FRACTION_BITS = 22

/** One that [smooths] reaches further when it shrinks a picture. */
private class Filter(val reach: Double, val smooths: Boolean = true, val weight: (Double) -> Double)

private fun sinc(x: Double) = if (x == 0.0) 1.0 else sin(PI * x) / (PI * x)

private fun cubic(x: Double) = when {
    x < 1 -> (1.5 * x - 2.5) * x * x + 1
    x < 2 -> (((x - 5) * x + 8) * x - 4) * -0.5
    else -> 0.0
}

private val FILTERS = mapOf(
    "box" to Filter(0.5) { if (it > -0.5 && it <= 0.5) 1.0 else 0.0 },
    "bilinear" to Filter(1.0) { maxOf(1 - abs(it), 0.0) },
    "linear" to Filter(1.0, smooths = false) { maxOf(1 - abs(it), 0.0) },
    "hamming" to Filter(1.0) { if (abs(it) < 1) sinc(it) * (0.54f + 0.46f * cos(PI * it)) else 0.0 },
    "bicubic" to Filter(2.0) { cubic(abs(it)) },
    "lanczos" to Filter(3.0) { if (it >= -3 && it < 3) sinc(it) * sinc(it / 3) else 0.0 }
)

internal fun Picture.resized(across: Int, down: Int, filter: String): Picture {
    requireInput(across.toLong() * down <= MAX_PIXELS) {
        "A picture of $width x $height is too long and thin to scale. Crop it."
    }
    return enlarged(across, down, filter)
}

/** Does what [resized] does, for a caller that has checked the size. */
internal fun Picture.enlarged(across: Int, down: Int, filter: String): Picture {
    if (filter == "nearest") return Picture(across, down, nearest(argb, width, height, across, down))
    val kernel = FILTERS[filter] ?: throw BundleException("The Kotlin runtime lacks the filter $filter.")
    // Each pass rounds to bytes, so their order counts. This is Pillow 13's.
    return if (height - down > maxOf(2 * (width - across), 0)) {
        scaledDown(down, kernel).scaledAcross(across, kernel)
    } else {
        scaledAcross(across, kernel).scaledDown(down, kernel)
    }
}

internal fun nearest(values: IntArray, width: Int, height: Int, across: Int, down: Int): IntArray {
    // Pillow adds the steps up, and its rounding errors decide the ties.
    fun sources(from: Int, to: Int) = (from.toDouble() / to).let { step ->
        generateSequence(step / 2) { it + step }.take(to).map { minOf(it.toInt(), from - 1) }.toList().toIntArray()
    }
    val (columns, rows) = sources(width, across) to sources(height, down)
    return IntArray(across * down) { values[rows[it / across] * width + columns[it % across]] }
}

/** The fixed-point weights of the pixels from [first] on. */
private class Taps(val first: Int, val weights: IntArray) {
    fun blend(pixels: IntArray, origin: Int, stride: Int): Int {
        var red = 0
        var green = 0
        var blue = 0
        for (index in weights.indices) {
            val pixel = pixels[origin + (first + index) * stride]
            red += (pixel shr 16 and 255) * weights[index]
            green += (pixel shr 8 and 255) * weights[index]
            blue += (pixel and 255) * weights[index]
        }
        return (255 shl 24) or (rounded(red) shl 16) or (rounded(green) shl 8) or rounded(blue)
    }

    private fun rounded(sum: Int) = ((sum + (1 shl FRACTION_BITS - 1)) shr FRACTION_BITS).coerceIn(0, 255)
}

private fun taps(from: Int, to: Int, filter: Filter): List<Taps> {
    val step = from.toDouble() / to
    val stretch = if (filter.smooths) maxOf(step, 1.0) else 1.0
    return List(to) { index ->
        val centre = (index + 0.5) * step
        val first = maxOf((centre - filter.reach * stretch + 0.5).toInt(), 0)
        val end = minOf((centre + filter.reach * stretch + 0.5).toInt(), from)
        val weights = DoubleArray(end - first) { filter.weight((first + it - centre + 0.5) * (1 / stretch)) }
        val total = weights.sum()
        val scaled = weights.map { it / total * (1 shl FRACTION_BITS) }
        Taps(first, scaled.map { (if (it < 0) it - 0.5 else it + 0.5).toInt() }.toIntArray())
    }
}

private fun Picture.scaledAcross(across: Int, filter: Filter): Picture {
    if (across == width) return this
    val columns = taps(width, across, filter)
    return Picture(
        across,
        height,
        IntArray(across * height) {
            columns[it % across].blend(argb, it / across * width, 1)
        }
    )
}

private fun Picture.scaledDown(down: Int, filter: Filter): Picture {
    if (down == height) return this
    val rows = taps(height, down, filter)
    return Picture(width, down, IntArray(width * down) { rows[it / width].blend(argb, it % width, width) })
}
