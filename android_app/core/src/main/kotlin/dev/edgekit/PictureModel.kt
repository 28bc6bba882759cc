package dev.edgekit

public class Prediction internal constructor(public val index: Int, public val label: String, public val score: Float) {
    override fun toString(): String = "$label ($score)"
}

/** A model that gives values for classes from a picture. */
public sealed class PictureModel(bundle: ModelBundle, options: LoadOptions) : GraphModel(bundle, options) {
    internal val classes = checkNotNull(bundle.manifest.classes)

    public open val labels: List<String> get() = classes.labels ?: List(classes.count) { "class $it" }
}
