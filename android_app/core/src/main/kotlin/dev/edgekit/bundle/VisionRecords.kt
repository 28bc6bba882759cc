package dev.edgekit.bundle

import kotlinx.serialization.Serializable

// The native library reads and checks the rest of these records.

@Serializable
internal class Classes(val count: Int, val labels: List<String>?) {
    init {
        require(count > 0 && (labels == null || labels.size == count)) { "its labels are not $count" }
    }
}

@Serializable
internal class Boxes(val minScore: Float)

@Serializable
internal class Expected(val stride: Int, val values: List<Double>)

/** An input whose values are repeated until they fill its shape. */
@Serializable
internal class Pattern(val shape: List<Int>, val values: List<Float>) {
    init {
        require(values.isNotEmpty()) { "an input of its probe has no values" }
    }
}

/** What the CPU engine gives for some inputs, on every processor. */
@Serializable
internal class RecordedBits(val inputs: List<Pattern>, val outputsSha256: String)

@Serializable
internal class Probe(
    val input: String,
    val expected: List<Expected>,
    val maxError: Double,
    val bits: RecordedBits? = null
)
