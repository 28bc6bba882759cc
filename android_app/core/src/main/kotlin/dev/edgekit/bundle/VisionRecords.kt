package dev.edgekit.bundle

import kotlinx.serialization.Serializable

private const val MAX_SIDE = 8192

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
    val cropRounding: String = "even"
) : Pixels {
    init {
        check()
        require(size.size == 2 && resize.size == 2) { "size and resize are pairs" }
        require(size.zip(resize).all { (kept, whole) -> kept in 1..whole && whole <= MAX_SIDE }) {
            "size $size does not fit resize $resize"
        }
        require(fit in setOf("cover", "stretch") && cropRounding in setOf("even", "down")) {
            "$fit with rounding $cropRounding is unknown"
        }
    }
}

@Serializable
internal class Tiling(
    override val filter: String,
    override val mean: List<Float>,
    override val std: List<Float>,
    override val channels: String = "rgb",
    override val layout: String = "nchw",
    val tileSize: Int,
    val tiles: Int,
    val maxTiles: Int,
    val tokensPerTile: Int,
    val imageToken: String,
    val imageTokenId: Int,
    val boundaryToken: String,
    val overviewToken: String
) : Pixels {
    init {
        check()
        require(tileSize in 1..MAX_SIDE && tiles in 1..maxTiles && maxTiles <= 8) { "its tiles are unusable" }
        require(tokensPerTile in 1..4096 && imageToken.isNotEmpty()) { "its image tokens are unusable" }
    }
}

@Serializable
internal class Classes(val count: Int, val labels: List<String>?, val scores: String, val axis: Int) {
    init {
        require(count > 0 && (labels == null || labels.size == count)) { "its labels are not $count" }
        require(scores in setOf("softmax", "sigmoid", "given")) { "scores by $scores are unknown" }
    }

    fun label(index: Int): String = labels?.get(index) ?: "class $index"
}

@Serializable
internal class Expected(val stride: Int, val values: List<Double>)

@Serializable
internal class Probe(val input: String, val expected: List<Expected>, val maxError: Double)
