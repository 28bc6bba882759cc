package dev.edgekit.plan

import java.util.concurrent.Semaphore
import java.util.concurrent.locks.ReentrantLock
import kotlin.concurrent.thread
import kotlin.concurrent.withLock
import kotlinx.serialization.Serializable

/** Seconds on the monotonic clock. */
internal fun now(): Double = System.nanoTime() / 1e9

@Serializable
internal class Span(val lane: String, val step: String, val chunk: Int, val startS: Double, val endS: Double)

/**
 * The caller's thread is the CPU lane. Every lane has stopped when this returns or throws: no wait here can be
 * interrupted, as a lane must not outlive its buffers.
 */
internal fun runLanes(schedule: Schedule, work: (Task) -> Unit): List<Span> {
    val lock = ReentrantLock()
    val changed = lock.newCondition()
    val timeline = ArrayList<Span>()
    var failure: Throwable? = null

    fun announce(change: () -> Unit) = lock.withLock {
        change()
        changed.signalAll()
    }

    fun take(lane: String): Task? = lock.withLock {
        while (failure == null && schedule.hasWork(lane)) {
            schedule.pick(lane)?.let { return it }
            changed.awaitUninterruptibly()
        }
        null
    }

    fun serve(lane: String) = try {
        for (task in generateSequence { take(lane) }) {
            val start = now()
            work(task)
            val span = Span(lane, schedule.plan.steps[task.step].name, task.chunk, start, now())
            announce {
                timeline += span
                schedule.finish(task)
            }
        }
    } catch (error: Throwable) {
        announce { failure = failure ?: error }
    }

    val others = schedule.lanes - CPU
    val ended = Semaphore(0)
    for (lane in others) {
        thread(name = "edgekit-$lane") {
            serve(lane)
            ended.release()
        }
    }
    if (CPU in schedule.lanes) serve(CPU)
    ended.acquireUninterruptibly(others.size)
    failure?.let { throw it }
    return timeline
}
