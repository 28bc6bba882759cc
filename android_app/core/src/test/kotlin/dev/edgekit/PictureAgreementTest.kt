package dev.edgekit

import dev.edgekit.bundle.Preprocess
import dev.edgekit.vision.InputBuffer
import dev.edgekit.vision.fitted
import kotlin.math.abs
import kotlin.test.Test
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable

class PictureAgreementTest {
    @Serializable
    private class Tensor(val picture: String, val recipe: Preprocess, val values: FloatArray)

    @Test
    fun `tensors are within one grey level of Python's`() {
        for (case in cases<Tensor>("tensors")) {
            val recipe = case.recipe
            val ours = InputBuffer(
                recipe,
                32,
                27,
                "float32"
            ).fill(fitted(picture(case.picture), recipe)).asFloatBuffer()
            assertEquals(case.values.size, ours.remaining())
            val levels = case.values.maxOf { abs(it - ours.get()) } * 255 * recipe.std.min()
            assertTrue(levels < 1.01, "${case.picture}, ${recipe.filter}, ${recipe.fit}: $levels levels")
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
