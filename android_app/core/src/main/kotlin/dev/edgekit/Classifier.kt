package dev.edgekit

public class Classifier internal constructor(bundle: ModelBundle, options: LoadOptions) :
    PictureModel(bundle, options) {
    /** The likeliest classes, best first. */
    @JvmOverloads
    public fun predict(picture: Picture, topK: Int = 5): List<Prediction> {
        requireInput(topK >= 1) { "topK must be at least 1, not $topK." }
        val values = finiteValues(outputFor(picture))
        requireBundle(values.size == classes.count) {
            "The model gave ${values.size} values for ${classes.count} classes."
        }
        val scores = classes.scoresOf(values)
        return values.indices.sortedByDescending {
            values[it]
        }.take(topK).map { Prediction(it, classes.label(it), scores[it]) }
    }
}
