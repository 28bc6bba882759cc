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

@Serializable
internal class Probe(val input: String, val expected: List<Expected>, val maxError: Double)
