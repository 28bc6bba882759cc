package dev.edgekit.engine

import dev.edgekit.LoadOptions
import dev.edgekit.PerformanceMode
import dev.edgekit.Provider
import dev.edgekit.requireInput
import java.io.File

private const val MAX_THREADS = 256

// Decode is bound by memory, and more threads than this only wait for each other.
private const val MAX_DEFAULT_THREADS = 8

/** A checked copy of what the caller may change later. */
internal class EngineSettings(options: LoadOptions) {
    val threads = options.threads ?: defaultThreads(File("/sys/devices/system/cpu"))
    val provider = options.provider
    val allowFallback = options.allowFallback

    /** As ONNX Runtime spells it, or null without Qualcomm's NPU. */
    val performanceMode = (options.performanceMode ?: PerformanceMode.BURST).name.lowercase()
        .takeIf { provider is Provider.Qnn }

    init {
        requireInput(threads in 1..MAX_THREADS) { "threads must be from 1 to $MAX_THREADS, not $threads." }
        requireInput(options.performanceMode == null || provider is Provider.Qnn) {
            "performanceMode is for Qualcomm's NPU, and the provider is another."
        }
    }
}

/** Every operator waits for its slowest thread, so a phone's little cores are left out. */
internal fun defaultThreads(cpus: File, available: Int = Runtime.getRuntime().availableProcessors()): Int {
    fun File.fact(name: String) = runCatching { resolve(name).readText().trim() }.getOrNull()

    val capacities = cpus.listFiles().orEmpty()
        .filter { it.name.matches(Regex("cpu[0-9]+")) }
        .distinctBy { it.fact("topology/thread_siblings_list") ?: it.name }
        .map { it.fact("cpu_capacity")?.toIntOrNull() ?: 0 }
    val fast = if (capacities.isEmpty()) available / 2 else capacities.count { 2 * it >= capacities.max() }
    return fast.coerceIn(1, minOf(available, MAX_DEFAULT_THREADS))
}
