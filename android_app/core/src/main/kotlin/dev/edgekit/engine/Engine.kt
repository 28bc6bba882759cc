package dev.edgekit.engine

import ai.onnxruntime.OrtException
import ai.onnxruntime.OrtLoggingLevel
import ai.onnxruntime.OrtSession
import dev.edgekit.BundleException
import dev.edgekit.ProviderException
import dev.edgekit.bundle.Part
import dev.edgekit.requireBundle
import java.io.File

/** A run was stopped from outside. Callers see a finish reason, or `ClosedException`. */
internal class Stopped : RuntimeException()

/** Owns the native objects of one loaded model. */
internal class Engine(private val folder: File, val settings: EngineSettings) : Owner() {
    // A bundle of programs never loads ONNX Runtime.
    private val graphOptions = lazy { own(OrtSession.RunOptions()).apply { logLevel = QUIET } }
    val runOptions by graphOptions
    private val programs = ArrayList<Program>()
    private var closed = false

    @Volatile
    var stopped = false
        private set

    /** A part that is one of [many] gets one thread, and keeps no working memory between its runs. */
    fun open(part: Part, many: Boolean = false): Graph {
        val file = File(folder, part.files[0])
        val runtimeVersion = ort.version
        runOptions.setTerminate(stopped)
        requireBundle(!isOlder(runtimeVersion, part.minRuntimeVersion)) {
            "$file needs ONNX Runtime ${part.minRuntimeVersion} or later, and this is $runtimeVersion. Upgrade it."
        }
        return OrtSession.SessionOptions().use { options ->
            options.setSessionLogLevel(QUIET)
            options.setCPUArenaAllocator(!many)
            options.addConfigEntry("session.load_model_format", "ONNX")
            try {
                options.place(part, settings, if (many) 1 else settings.threads)
                Graph(this, own(ort.createSession(file.path, options)), part)
            } catch (error: OrtException) {
                if ("fallback to CPU EP" !in error.message.orEmpty()) {
                    throw BundleException("Cannot load $file: ${error.message}", error)
                }
                throw ProviderException("The provider cannot take all of $file, and fallback is not allowed.", error)
            }
        }
    }

    fun openProgram(part: Part, capacity: Int, inside: File = folder): Program =
        own(Program(this, File(inside, part.files[0]), capacity)).also { programs += it }

    /** From any thread. Runs end after their current operator, and none starts until [resume]. */
    fun stop() = terminate(true)

    fun resume() = terminate(false)

    @Synchronized
    private fun terminate(wanted: Boolean) {
        if (closed || stopped == wanted) return
        stopped = wanted
        if (graphOptions.isInitialized()) runOptions.setTerminate(wanted)
        programs.forEach { it.cancel(wanted) }
    }

    override fun close() {
        synchronized(this) { closed = true }
        super.close()
    }
}

// Errors reach the caller as exceptions; the log would repeat them.
private val QUIET = OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL
