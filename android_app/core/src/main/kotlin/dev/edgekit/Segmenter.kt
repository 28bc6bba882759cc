package dev.edgekit

import dev.edgekit.vision.nearest

public class Segmentation internal constructor(
    public val width: Int,
    public val height: Int,
    /** The class of each pixel of the picture, row by row. */
    public val mask: IntArray,
    /** The classes that occur, largest first. A score is the share of the pixels. */
    public val predictions: List<Prediction>
)

public class Segmenter internal constructor(bundle: ModelBundle, options: LoadOptions) : PictureModel(bundle, options) {
    /** With one output, the classes are 0 for no and 1 for yes. */
    override val labels: List<String>
        get() = if (classes.count > 1) super.labels else listOf("background", classes.labels?.first() ?: "foreground")

    public fun predict(picture: Picture): Segmentation {
        val output = outputFor(picture)
        val (values, shape) = finiteValues(output) to output.shape
        requireBundle(
            shape.size == 4 && classes.axis in 1..3 && shape[classes.axis] == classes.count &&
                shape.reduce(Int::times) == values.size
        ) { "The model's output is no map of ${classes.count} classes." }
        val (height, width) = shape.filterIndexed { axis, _ -> axis != classes.axis }.drop(1)
        val stride = shape.drop(classes.axis + 1).fold(1, Int::times)
        val best = IntArray(height * width) { pixel ->
            val first = pixel / stride * stride * classes.count + pixel % stride
            when {
                classes.count > 1 -> (0 until classes.count).maxBy { values[first + it * stride] }
                classes.scoresOf(floatArrayOf(values[first]))[0] > 0.5 -> 1
                else -> 0
            }
        }
        val mask = nearest(best, width, height, picture.width, picture.height)
        val names = labels
        val counts = IntArray(names.size).also { for (index in mask) it[index]++ }
        val found = names.indices.filter { counts[it] > 0 }.sortedByDescending { counts[it] }
        val predictions = found.map { Prediction(it, names[it], counts[it].toFloat() / mask.size) }
        return Segmentation(picture.width, picture.height, mask, predictions)
    }
}
