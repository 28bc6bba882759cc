package dev.edgekit

import dev.edgekit.engine.EngineSettings
import dev.edgekit.engine.Gate
import dev.edgekit.engine.checkPlacement
import dev.edgekit.vision.InputBuffer
import dev.edgekit.vision.fitted
import kotlin.math.exp

public class Prediction internal constructor(public val index: Int, public val label: String, public val score: Float) {
    override fun toString(): String = "$label ($score)"
}

/** A model that is one graph, and gives values for classes from a picture. */
public sealed class PictureModel(bundle: ModelBundle, options: LoadOptions) : Model(bundle) {
    internal val classes = checkNotNull(bundle.manifest.classes)
    internal val part = bundle.manifest.parts[0]
    private val recipe = checkNotNull(bundle.manifest.preprocess)
    private val input = InputBuffer(recipe, recipe.size[0], recipe.size[1], part.inputs[0].dtype)

    init {
        requireInput(options.context == null) { "Only a language model has a context." }
        checkPlacement(bundle.manifest, options)
    }

    override val gate = Gate(bundle.folder, EngineSettings(options)) { it.open(part) }

    public open val labels: List<String> get() = List(classes.count, classes::label)

    internal fun preprocess(picture: Picture) = input.fill(fitted(picture, recipe))

    internal fun valuesOf(picture: Picture): FloatArray = gate.call {
        val pixels = preprocess(picture)
        gate.step { it.compute(pixels)[0] }.also {
            if (!it.all(Float::isFinite)) throw EdgekitException("The model's output for this picture is not finite.")
        }
    }

    internal fun scoresOf(values: FloatArray): List<Float> = when (classes.scores) {
        "softmax" -> {
            val best = values.max()
            val odds = values.map { exp(it - best) }
            odds.sum().let { total -> odds.map { it / total } }
        }

        "sigmoid" -> values.map { 1 / (1 + exp(-it)) }

        else -> values.toList()
    }
}
