package dev.edgekit

/** Stops a call from any thread, also in the middle of a long prompt. */
public class Cancellation {
    private val listeners = ArrayList<() -> Unit>()

    @Volatile
    public var isCancelled: Boolean = false
        private set

    @Synchronized
    public fun cancel() {
        isCancelled = true
        listeners.forEach { it() }
    }

    /** [stop] is never called after this has returned. */
    internal fun <T> during(stop: () -> Unit, work: () -> T): T {
        synchronized(this) {
            listeners += stop
            if (isCancelled) stop()
        }
        try {
            return work()
        } finally {
            synchronized(this) { listeners -= stop }
        }
    }
}
