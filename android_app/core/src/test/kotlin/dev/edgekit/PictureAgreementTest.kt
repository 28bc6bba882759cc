package dev.edgekit

import kotlin.test.Test
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlinx.serialization.Serializable

class PictureAgreementTest {
    @Serializable
    private class Outputs(val bundle: String, val values: FloatArray)

    @Test
    fun `a model of tensors takes a picture, as floats or as bytes`() {
        for (case in cases<Outputs>("pictured_tensors")) {
            val ours = Edgekit.loadTensorModel(vector(case.bundle)).use { it.run(picture("clear.png")) }.getValue("y")
            assertEquals(listOf(1, 3, 8, 8), ours.shape)
            case.values.zip(ours.toFloats()) { theirs, value -> assertEquals(theirs, value, 1e-4f) }
        }
    }

    @Serializable
    private class Found(val bundle: String, val picture: String, val scores: Map<String, Float>, val mask: IntArray?)

    @Test
    fun `labels, scores and masks are Python's`() {
        for (case in cases<Found>("predictions")) {
            val predictions = if (case.mask == null) {
                Edgekit.loadClassifier(vector(case.bundle)).use { it.predict(picture(case.picture)) }
            } else {
                val found = Edgekit.loadSegmenter(vector(case.bundle)).use { it.predict(picture(case.picture)) }
                assertContentEquals(case.mask, found.mask)
                found.predictions
            }
            assertEquals(case.scores.keys.toList(), predictions.map { it.label })
            predictions.forEach { assertEquals(case.scores.getValue(it.label), it.score, 1e-4f) }
        }
    }
}
