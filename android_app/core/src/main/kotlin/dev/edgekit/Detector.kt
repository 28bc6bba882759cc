package dev.edgekit

/** In the pixels of the upright picture. */
public data class Box(val left: Float, val top: Float, val right: Float, val bottom: Float)

public class Detection internal constructor(
    public val index: Int,
    public val label: String,
    public val score: Float,
    public val box: Box
) {
    override fun toString(): String = "$label ($score) in $box"
}

public class Detector internal constructor(bundle: ModelBundle, options: LoadOptions) : PictureModel(bundle, options) {
    private val boxes = checkNotNull(bundle.manifest.boxes)

    /** The objects, best first. */
    @JvmOverloads
    public fun predict(picture: Picture, minScore: Float = boxes.minScore): List<Detection> =
        predict(Frame(picture), minScore)

    @JvmOverloads
    public fun predict(frame: Frame, minScore: Float = boxes.minScore): List<Detection> {
        requireInput(minScore in 0f..1f) { "minScore must be from 0 to 1, not $minScore." }
        return predicted(frame, """{"min_score": $minScore}""").predictions.map {
            val (left, top, right, bottom) = it.box
            Detection(it.index, it.label, it.score, Box(left, top, right, bottom))
        }
    }
}
