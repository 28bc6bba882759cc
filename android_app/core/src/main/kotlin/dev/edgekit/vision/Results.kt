package dev.edgekit.vision

import dev.edgekit.Prediction
import kotlinx.serialization.Serializable

/** The result of the job "predict", for any task. */
@Serializable
internal class Predicted(val predictions: List<Found> = emptyList(), val width: Int = 0, val height: Int = 0)

@Serializable
internal class Found(val index: Int, val label: String, val score: Float, val box: List<Float> = emptyList()) {
    fun toPrediction() = Prediction(index, label, score)
}

/** The result of the job "preprocess". */
@Serializable
internal class Preprocessed(val shape: List<Int>)
