package dev.edgekit

import dev.edgekit.binding.Memory
import dev.edgekit.vision.Found

public class Segmentation internal constructor(
    public val width: Int,
    public val height: Int,
    /** The class of each pixel of the upright picture, row by row. */
    public val mask: IntArray,
    /** The classes that occur, largest first. A score is the share of the pixels. */
    public val predictions: List<Prediction>
)

public class Segmenter internal constructor(bundle: ModelBundle, options: LoadOptions) : PictureModel(bundle, options) {
    private val maskBytes = gate.step { it.maskBytes }

    /** With one output, the classes are 0 for no and 1 for yes. */
    override val labels: List<String>
        get() = if (classes.count > 1) super.labels else listOf("background", classes.labels?.first() ?: "foreground")

    public fun predict(picture: Picture): Segmentation = predict(Frame(picture))

    public fun predict(frame: Frame): Segmentation = Memory(frame.pixelCount.toLong() * maskBytes).use { memory ->
        val result = predicted(frame, bytes = memory)
        val bytes = memory.bytes
        val mask = IntArray(frame.pixelCount) {
            if (maskBytes == 1) bytes.get(it).toInt() and 0xFF else bytes.getShort(2 * it).toInt() and 0xFFFF
        }
        Segmentation(result.width, result.height, mask, result.predictions.map(Found::toPrediction))
    }
}
