package dev.edgekit

import dev.edgekit.vision.Tables
import dev.edgekit.vision.placeInInput
import dev.edgekit.vision.suppressed

/** In the pixels of the picture. */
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
    private val recipe = checkNotNull(bundle.manifest.preprocess)

    /** The objects, best first. */
    @JvmOverloads
    public fun predict(picture: Picture, minScore: Float = boxes.minScore): List<Detection> {
        requireInput(minScore in 0f..1f) { "minScore must be from 0 to 1, not $minScore." }
        val outputs = gate.call { compute(preprocess(picture)) }
        val shape = outputs.getOrNull(boxes.place.output)?.shape.orEmpty()
        requireBundle(shape.size >= 2) { "The model's output holds no table of boxes." }
        val tables = Tables(outputs.map(::finiteValues), shape[shape.size - if (boxes.transposed) 1 else 2], boxes)
        val place = placeInInput(picture, recipe)
        val sides = listOf(picture.width, picture.height)
        return suppressed(tables.candidates(classes, recipe, minScore), boxes.maxIou).mapNotNull { found ->
            val (left, top, right, bottom) = found.corners.mapIndexed { n, share ->
                val axis = n % 2
                ((share * recipe.size[1 - axis] - place[axis]) / place[2 + axis]).coerceIn(0f, 1f) * sides[axis]
            }
            Detection(found.index, classes.label(found.index), found.score, Box(left, top, right, bottom))
                .takeIf { right > left && bottom > top }
        }
    }
}
