package dev.edgekit.binding

import dev.edgekit.Tensor
import dev.edgekit.engine.Engine
import dev.edgekit.engine.Owner
import dev.edgekit.vision.LentGraph
import java.io.File
import java.nio.ByteBuffer

/** `edgekit_role`, in its order. */
internal enum class PartRole { DECODER, DRAFT, ENCODER }

/** `edgekit_call`. Its buffers are the library's, and hold only until it has been computed. */
internal class Call(
    val ids: ByteBuffer?,
    val floats: ByteBuffer?,
    val output: ByteBuffer,
    val tokens: Int,
    val rows: Int,
    val firstSlot: Int
)

/** Another runtime that computes a part of a model, as `edgekit_runtime` describes it. */
internal interface LentRuntime {
    val chunk: Int get() = 1
    val caches: List<Memory> get() = emptyList()
    val states: List<Memory> get() = emptyList()

    fun compute(call: Call)
}

/** An `edgekit_model`, which lasts as long as its engine. Only the gate's steps may use it. */
internal class NativeModel private constructor(engine: Engine, val handle: Long) : AutoCloseable {
    val runtimes = HashMap<PartRole, LentRuntime>()

    /** Null unless the model is one graph, and that is not for the CPU engine. */
    var lentGraph: LentGraph? = null

    /** The latest job, which must be freed before the model is. */
    var job: Job? = null

    init {
        engine.own(this)
        engine.onStop { native.cancel(handle, it) }
    }

    private val info = Owner().use { owner ->
        owner.memory(INFO_LONGS, Long.SIZE_BYTES).run {
            native.describe(handle, address)
            List(INFO_LONGS, ::longAt)
        }
    }
    val context = info[0].toInt()
    val kernels = stringAt(info[1])
    val notice = stringAt(info[2])?.let(::inKotlinWords)
    val maskBytes = info[3].toInt()
    val scale = info[4].toInt()

    /** The tokens that a decoder's cache holds, or 0 if the model has no such part. */
    fun slotsOf(role: PartRole): Int = info[5 + role.ordinal].toInt()

    fun cloneFor(engine: Engine) = NativeModel(engine, checked { native.clone(handle, it) })

    fun attach(role: PartRole, runtime: LentRuntime): Unit = Owner().use { owner ->
        val lent = runtime.caches + runtime.states
        val ranges = owner.memory(2 * lent.size, Long.SIZE_BYTES)
        lent.fold(ranges.bytes) { bytes, range -> bytes.putLong(range.address).putLong(range.sizeBytes) }
        val (caches, states) = runtime.caches.size to runtime.states.size
        checked { native.attach(handle, role.ordinal, runtime.chunk, ranges.address, caches, states, it) }
        runtimes[role] = runtime
    }

    /** Runs a model that is one graph. Tensors come in the order of the part's ports. */
    fun compute(inputs: List<Tensor>): List<Tensor> = lentGraph?.compute?.invoke(inputs) ?: Owner().use { owner ->
        val outputs = owner.memory(2, Long.SIZE_BYTES)
        checked { native.runTensors(handle, owner.tensorsOf(inputs), outputs.address, it) }
        tensorsIn(outputs)
    }

    override fun close() {
        job?.close()
        native.close(handle)
    }

    companion object {
        /** [settings] is the JSON of `edgekit_options`. */
        fun open(engine: Engine, settings: String = "{}"): NativeModel = Owner().use { owner ->
            val (folder, given) = owner.stringOf(engine.folder.path) to owner.stringOf(settings)
            NativeModel(engine, checked { native.open(folder, engine.settings.threads, given, it) })
        }

        /** Returns the fields of `edgekit_memory`, in their order. */
        fun predict(folder: File, settings: String): List<Long> = Owner().use { owner ->
            val out = owner.memory(MEMORY_LONGS, Long.SIZE_BYTES)
            checked { native.predict(owner.stringOf(folder.path), owner.stringOf(settings), out.address, it) }
            List(MEMORY_LONGS, out::longAt)
        }
    }
}

private const val INFO_LONGS = 7
private const val MEMORY_LONGS = 3
