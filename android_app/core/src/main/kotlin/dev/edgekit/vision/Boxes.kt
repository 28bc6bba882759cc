package dev.edgekit.vision

import dev.edgekit.bundle.Boxes
import dev.edgekit.bundle.Classes
import dev.edgekit.bundle.Column
import dev.edgekit.bundle.Preprocess
import dev.edgekit.requireBundle
import kotlin.math.roundToInt

// From a detector's outputs to its boxes. Python's edgekit/vision/boxes.py does the same.

private const val MOST_BOXES = 300
private const val MOST_CANDIDATES = 3000

/** A possible box. The [corners] are left, top, right and bottom, as shares of the input's sides. */
internal class Candidate(val corners: List<Float>, val score: Float, val index: Int)

/** The outputs as tables, with a row for each candidate. */
internal class Tables(private val outputs: List<FloatArray>, private val rows: Int, private val boxes: Boxes) {
    private fun read(column: Column, row: Int, count: Int): FloatArray {
        val values = outputs.getOrNull(column.output) ?: FloatArray(0)
        val width = values.size / rows
        requireBundle(values.size % rows == 0 && column.start >= 0 && count <= width - column.start) {
            "The model's output is not what its manifest says of its boxes."
        }
        return FloatArray(count) {
            values[if (boxes.transposed) (column.start + it) * rows + row else row * width + column.start + it]
        }
    }

    /** Those that reach the score, best first. They may overlap. */
    fun candidates(classes: Classes, recipe: Preprocess, minScore: Float): List<Candidate> =
        (0 until rows).flatMap { row ->
            val scores = classes.scoresOf(read(boxes.scores, row, if (boxes.index == null) classes.count else 1))
            boxes.objectness?.let { read(it, row, 1)[0] }?.let { for (n in scores.indices) scores[n] *= it }
            boxes.background?.takeIf { boxes.index == null && it in scores.indices }?.let { scores[it] = -1f }
            val offered = if (boxes.everyClass) scores.indices else listOf(scores.indices.maxBy { scores[it] })
            offered.filter { scores[it] >= minScore && scores[it] > 0 }.map { best ->
                Candidate(
                    cornersOf(row, recipe),
                    scores[best],
                    boxes.index?.let { read(it, row, 1)[0].roundToInt() } ?: best
                )
            }
        }.sortedByDescending { it.score }.take(MOST_CANDIDATES)

    private fun cornersOf(row: Int, recipe: Preprocess): List<Float> {
        val (a, b, c, d) = read(boxes.place, row, 4)
        val corners = when (boxes.form) {
            "centre" -> listOf(a - c / 2, b - d / 2, a + c / 2, b + d / 2)
            "yxyx" -> listOf(b, a, d, c)
            else -> listOf(a, b, c, d)
        }
        return if (boxes.inPixels) corners.mapIndexed { n, it -> it / recipe.size[1 - n % 2] } else corners
    }
}

private fun area(left: Float, top: Float, right: Float, bottom: Float) =
    maxOf(right - left, 0f) * maxOf(bottom - top, 0f)

private fun overlap(a: List<Float>, b: List<Float>): Float {
    val shared = area(maxOf(a[0], b[0]), maxOf(a[1], b[1]), minOf(a[2], b[2]), minOf(a[3], b[3]))
    return shared / maxOf(area(a[0], a[1], a[2], a[3]) + area(b[0], b[1], b[2], b[3]) - shared, 1e-12f)
}

/** Drops each box whose IoU with a better one of its class is above [maxIou]. */
internal fun suppressed(candidates: List<Candidate>, maxIou: Float): List<Candidate> {
    val kept = ArrayList<Candidate>()
    for (each in candidates) {
        if (kept.size == MOST_BOXES) break
        if (maxIou >= 1 ||
            kept.none { it.index == each.index && overlap(it.corners, each.corners) > maxIou }
        ) {
            kept += each
        }
    }
    return kept
}
