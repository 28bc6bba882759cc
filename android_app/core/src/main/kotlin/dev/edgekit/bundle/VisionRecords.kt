package dev.edgekit.bundle

import kotlin.math.exp
import kotlinx.serialization.Serializable

private const val MAX_SIDE = 8192
private val FITS = setOf("cover", "stretch", "letterbox", "proportional", "tile")

/** A channel's value is `(pixel / 255 - mean) / std`. */
internal interface Pixels {
    val filter: String
    val mean: List<Float>
    val std: List<Float>
    val channels: String
    val layout: String
}

private fun Pixels.check() {
    val count = if (channels == "grey") 1 else 3
    require(channels in setOf("rgb", "bgr", "grey") && layout in setOf("nchw", "nhwc")) {
        "$channels as $layout is unknown"
    }
    require(mean.size == count && std.size == count) { "$channels needs $count values of mean and of std" }
}

/** Pairs are height and width. */
@Serializable
internal class Preprocess(
    override val filter: String,
    override val mean: List<Float>,
    override val std: List<Float>,
    override val channels: String = "rgb",
    override val layout: String = "nchw",
    val size: List<Int>,
    val resize: List<Int>,
    val fit: String,
    val cropRounding: String = "even",
    val longest: Int = MAX_SIDE,
    val multiple: Int = 1
) : Pixels {
    init {
        check()
        require(size.size == 2 && resize.size == 2) { "size and resize are pairs" }
        require(size.zip(resize).all { (kept, whole) -> kept in 1..whole && whole <= MAX_SIDE }) {
            "size $size does not fit resize $resize"
        }
        require(fit in FITS && cropRounding in setOf("even", "down")) { "$fit with rounding $cropRounding is unknown" }
        require(longest in 1..MAX_SIDE && multiple in 1..longest) { "its longest side or multiple is unusable" }
    }
}

@Serializable
internal class Classes(val count: Int, val labels: List<String>?, val scores: String, val axis: Int) {
    init {
        require(count > 0 && (labels == null || labels.size == count)) { "its labels are not $count" }
        require(scores in setOf("softmax", "sigmoid", "given")) { "scores by $scores are unknown" }
    }

    fun label(index: Int): String = labels?.getOrNull(index) ?: "class $index"

    fun scoresOf(values: FloatArray): FloatArray = when (scores) {
        "softmax" -> {
            val best = values.max()
            val odds = FloatArray(values.size) { exp(values[it] - best) }
            odds.sum().let { total -> FloatArray(odds.size) { odds[it] / total } }
        }

        "sigmoid" -> FloatArray(values.size) { 1 / (1 + exp(-values[it])) }

        else -> values
    }
}

@Serializable
internal class Column(val output: Int, val start: Int = 0)

@Serializable
internal class Boxes(
    val place: Column,
    val form: String,
    val inPixels: Boolean,
    val scores: Column,
    val index: Column? = null,
    val objectness: Column? = null,
    val transposed: Boolean = false,
    val background: Int? = null,
    val everyClass: Boolean = false,
    val minScore: Float,
    val maxIou: Float = 1f
) {
    init {
        require(form in setOf("centre", "xyxy", "yxyx")) { "boxes as $form are unknown" }
    }
}

@Serializable
internal class PictureOutput(
    override val filter: String,
    override val mean: List<Float>,
    override val std: List<Float>,
    override val channels: String = "rgb",
    override val layout: String = "nchw",
    val scale: Int,
    val margin: Int,
    val blend: Int
) : Pixels {
    val overlap: Int get() = 2 * margin + blend

    init {
        check()
        require(scale in 1..8 && margin in 0..MAX_SIDE && blend in 0..MAX_SIDE) { "its tiles are unusable" }
    }
}

@Serializable
internal class Expected(val stride: Int, val values: List<Double>)

@Serializable
internal class Probe(val input: String, val expected: List<Expected>, val maxError: Double)
