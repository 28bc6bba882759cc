package dev.edgekit

import dev.edgekit.vision.Found

public class Classifier internal constructor(bundle: ModelBundle, options: LoadOptions) :
    PictureModel(bundle, options) {
    /** The likeliest classes, best first. */
    @JvmOverloads
    public fun predict(picture: Picture, topK: Int = 5): List<Prediction> = predict(Frame(picture), topK)

    @JvmOverloads
    public fun predict(frame: Frame, topK: Int = 5): List<Prediction> {
        requireInput(topK >= 1) { "topK must be at least 1, not $topK." }
        return predicted(frame, """{"top_k": $topK}""").predictions.map(Found::toPrediction)
    }
}
