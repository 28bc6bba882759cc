package dev.edgekit

import dev.edgekit.bundle.Port
import dev.edgekit.engine.EngineSettings
import dev.edgekit.engine.Gate
import dev.edgekit.engine.checkPlacement
import dev.edgekit.split.SplitGraph
import dev.edgekit.vision.InputBuffer
import dev.edgekit.vision.fitted
import dev.edgekit.vision.openWithSmallGraph

/** A model that is one graph, which may be split between this device and a server. */
public sealed class GraphModel(bundle: ModelBundle, options: LoadOptions) : Model(bundle) {
    internal val inputPorts: List<Port> = bundle.manifest.parts[0].inputs
    internal val outputPorts: List<Port> = bundle.manifest.outputs
    private var pictureInput = bundle.manifest.preprocess?.let {
        InputBuffer(it, it.size[0], it.size[1], inputPorts[0].dtype)
    }

    init {
        requireInput(options.context == null) { "Only a language model has a context." }
        checkPlacement(bundle.manifest, options)
    }

    private val opener = bundle.manifest.split?.let { SplitGraph.opener(bundle.manifest, it, options) }

    override val gate = Gate(bundle.folder, EngineSettings(options)) { engine ->
        opener?.invoke(engine) ?: engine.openWithSmallGraph(bundle.manifest.parts[0])
    }

    internal fun preprocess(picture: Picture): List<Tensor> {
        requireInput(pictureInput != null) { "This bundle takes tensors. For pictures, convert it with --preprocess." }
        return inputOf(fitted(picture, checkNotNull(bundle.manifest.preprocess)))
    }

    /** The input's memory serves the next picture too, if that comes to the same size. */
    internal fun inputOf(prepared: Picture): List<Tensor> {
        val recipe = checkNotNull(bundle.manifest.preprocess)
        val (height, width) = prepared.height to prepared.width
        val (count, dtype) = recipe.mean.size to inputPorts[0].dtype
        val buffer = pictureInput?.takeIf { it.height == height && it.width == width }
            ?: InputBuffer(recipe, height, width, dtype).also { pictureInput = it }
        val shape = if (recipe.layout == "nchw") listOf(1, count, height, width) else listOf(1, height, width, count)
        return listOf(Tensor(dtype, shape, buffer.fill(prepared)))
    }

    internal fun compute(inputs: List<Tensor>): List<Tensor> = gate.step { it(inputs) }

    internal fun finiteValues(output: Tensor): FloatArray = output.toFloats().also {
        if (!it.all(Float::isFinite)) throw EdgekitException("The model's output for this picture is not finite.")
    }
}

/** Named tensors in, named tensors out. */
public class TensorModel internal constructor(bundle: ModelBundle, options: LoadOptions) : GraphModel(bundle, options) {
    /** The shape of each, with null where a size is open. */
    public val inputs: Map<String, List<Int?>> = inputPorts.associate {
        it.name to
            it.sizes.map { size -> size?.toInt() }
    }

    public fun run(inputs: Map<String, Tensor>): Map<String, Tensor> {
        requireInput(inputs.keys == this.inputs.keys) {
            "The model takes ${this.inputs.keys}, and was given ${inputs.keys}."
        }
        val settled = HashMap<String, Int>()
        val row = inputPorts.map { port -> inputs.getValue(port.name).also { port.check(it, settled) } }
        return named(gate.call { compute(row) })
    }

    /** For a bundle that was converted with `--preprocess`. */
    public fun run(picture: Picture): Map<String, Tensor> = named(gate.call { compute(preprocess(picture)) })

    private fun named(outputs: List<Tensor>) = outputPorts.map { it.name }.zip(outputs).toMap()
}
