package dev.edgekit.onnx

import dev.edgekit.ModelBundle
import dev.edgekit.Provider
import dev.edgekit.bundle.Step
import dev.edgekit.engine.Engine
import dev.edgekit.engine.Owner
import dev.edgekit.engine.QNN_RUNTIME
import dev.edgekit.plan.ACTIVATION
import dev.edgekit.plan.Activations
import dev.edgekit.plan.Plan
import dev.edgekit.plan.Schedule
import dev.edgekit.plan.Span
import dev.edgekit.plan.Task
import dev.edgekit.plan.now
import dev.edgekit.plan.runLanes
import dev.edgekit.requireBundle

/** A prefill whose steps are shared between the CPU and the NPU, and run out of order. */
internal class SplitPrefill(engine: Engine, bundle: ModelBundle, steps: List<Step>, private val lasting: Roles) {
    private val parts = steps.map(bundle.manifest::partOf)
    private val plan = Plan(steps, parts.map { it.processor }).also(::checkWiring)
    private val graphs = parts.map { engine.graphs.open(it, bundle.folder, many = true) }
    private val activations = Activations(parts, checkNotNull(bundle.manifest.text).chunk)

    /** Each step's latest time, which guides the scheduler. */
    private val seconds = DoubleArray(steps.size) { 1e-3 }

    /** Where each lane really runs. */
    val processors: Map<String, String> = parts.associate {
        val isReal = it.runtime == QNN_RUNTIME && (engine.settings.provider as? Provider.Qnn)?.emulate == false
        it.processor to if (isReal) "npu" else "cpu"
    }
    var inOrder = false

    /** Of the latest prefill. */
    var timeline = emptyList<Span>()
        private set

    fun run(chunks: List<Chunk>) {
        activations.clear() // Of what a failed prefill left.
        timeline = runLanes(Schedule(plan, chunks.size, inOrder) { seconds[it.step] }) { run(it, chunks[it.chunk]) }
    }

    private fun run(task: Task, chunk: Chunk) = Owner().use { owner ->
        val start = now()
        val part = parts[task.step]
        val read = part.inputs.filter { it.role == ACTIVATION }
        val written = part.outputs.filter { it.role == ACTIVATION }
        written.forEach { activations.create(task.chunk, it) }
        val passing = (read + written).associate {
            (it.role to it.index) to owner.own(activations.view(task.chunk, it, chunk.count))
        }
        val tensors = lasting + chunk.tensors + passing
        graphs[task.step].run(tensors.named(part.inputs), tensors.named(part.outputs))
        read.forEach { activations.release(task.chunk, it) }
        seconds[task.step] = now() - start
    }

    /** A step that does not wait for what it reads would give results that depend on timing. */
    private fun checkWiring(plan: Plan) {
        val writers = HashMap<Int, String>()
        for ((step, part) in plan.steps.zip(parts)) {
            for (port in part.inputs) {
                requireBundle(port.role != ACTIVATION || writers[port.index] in step.after) {
                    "Step ${step.name} does not wait for its input ${port.name}."
                }
                requireBundle(port.role !in setOf("keys", "state") || step.name in step.afterPreviousChunk) {
                    "Step ${step.name} does not wait for the earlier chunks' ${port.role}."
                }
            }
            part.outputs.filter { it.role == ACTIVATION }.forEach { writers[it.index] = step.name }
        }
    }
}
