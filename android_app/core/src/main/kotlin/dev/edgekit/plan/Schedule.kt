package dev.edgekit.plan

import dev.edgekit.bundle.Step
import java.util.TreeSet

internal const val CPU = "cpu"
private const val NPU = "npu"
private const val STAGGER_STEPS = 2 // One NPU step and one CPU step.

/** Tasks sort in the order that a program without a scheduler would run them. */
internal data class Task(val chunk: Int, val step: Int) : Comparable<Task> {
    override fun compareTo(other: Task) = if (chunk == other.chunk) step - other.step else chunk - other.chunk
}

/** [lanes] has the lane of each step. */
internal class Plan(val steps: List<Step>, val lanes: List<String>) {
    /** For each step, the tasks that wait for it, with their chunks counted from its own. */
    val waiting = List(steps.size) { ArrayList<Task>() }

    init {
        val numbers = steps.withIndex().associate { (number, step) -> step.name to number }
        for ((number, step) in steps.withIndex()) {
            step.after.forEach { waiting[numbers.getValue(it)] += Task(0, number) }
            step.afterPreviousChunk.forEach { waiting[numbers.getValue(it)] += Task(1, number) }
        }
    }
}

/** Which task a lane runs next in one prefill. It has no threads or clocks. [cost] is a task's expected time. */
internal class Schedule(
    val plan: Plan,
    private val chunks: Int,
    private val inOrder: Boolean,
    private val cost: (Task) -> Double
) {
    private val blockers = List(chunks) { chunk ->
        plan.steps.map { it.after.size + if (chunk > 0) it.afterPreviousChunk.size else 0 }.toIntArray()
    }
    val lanes = plan.lanes.toSet()
    private val left = lanes.associateWith { TreeSet<Task>() }
    private val ready = lanes.associateWith { TreeSet<Task>() }

    init {
        for (chunk in 0 until chunks) {
            for ((step, lane) in plan.lanes.withIndex()) {
                left.getValue(lane) += Task(chunk, step)
                if (blockers[chunk][step] == 0) ready.getValue(lane) += Task(chunk, step)
            }
        }
    }

    fun hasWork(lane: String) = left.getValue(lane).isNotEmpty()

    /** Starts the lane's best ready task. Null means that it has to wait. */
    fun pick(lane: String): Task? {
        val candidates = ready.getValue(lane)
        val task = when {
            inOrder -> left.getValue(lane).firstOrNull()?.takeIf { it in candidates }

            // Chunks stay in a staggered line, so that they never all queue for attention and starve the NPU.
            lane == NPU -> candidates.minByOrNull { it.step + STAGGER_STEPS * it.chunk }

            else -> candidates.maxByOrNull(::unlockedNpuCost)
        } ?: return null
        candidates -= task
        left.getValue(lane) -= task
        return task
    }

    fun finish(task: Task) {
        for (waiter in waiters(task)) {
            if (--blockers[waiter.chunk][waiter.step] == 0) ready.getValue(plan.lanes[waiter.step]) += waiter
        }
    }

    private fun waiters(task: Task) =
        plan.waiting[task.step].map { Task(task.chunk + it.chunk, it.step) }.filter { it.chunk < chunks }

    private fun unlockedNpuCost(task: Task) =
        waiters(task).filter { blockers[it.chunk][it.step] == 1 && plan.lanes[it.step] == NPU }.sumOf(cost)
}
