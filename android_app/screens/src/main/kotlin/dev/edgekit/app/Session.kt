package dev.edgekit.app

import android.content.Context
import android.net.Uri
import android.os.Handler
import android.os.Looper
import dev.edgekit.Cancellation
import dev.edgekit.Classifier
import dev.edgekit.GenerateOptions
import dev.edgekit.LoadOptions
import dev.edgekit.Message
import dev.edgekit.Model
import dev.edgekit.Picture
import dev.edgekit.Prediction
import dev.edgekit.Role
import dev.edgekit.Segmenter
import dev.edgekit.TextModel
import dev.edgekit.android.MemoryPressure
import dev.edgekit.android.Pictures
import java.util.concurrent.Executors

internal data class State(
    val shelf: List<Shelved> = emptyList(),
    val title: String? = null,
    val transcript: String = "",
    val status: String = "",
    val busy: Boolean = false,
    val takesText: Boolean = false,
    val takesPictures: Boolean = false
)

/** What the app does. All work and all state are on one thread of its own, and [show] is called on the main one. */
internal class Session(private val context: Context, private val show: (State) -> Unit) : AutoCloseable {
    private val worker = Executors.newSingleThreadExecutor { Thread(it, "edgekit-app") }
    private val main = Handler(Looper.getMainLooper())
    private val history = ArrayList<Message>()
    private var attached = emptyList<Picture>()
    private var model: Model? = null
    private var cancellation = Cancellation()
    private var state = State()
        set(value) {
            field = value
            main.post { show(value) }
        }

    fun refresh() = work { state = state.copy(shelf = shelf(context)) }

    fun choose(shelved: Shelved) = work {
        model?.close()
        model = null
        history.clear()
        attached = emptyList()
        state = State(state.shelf, shelved.name, status = "Loading…", busy = true)
        val bundle = shelved.open()
        val loaded = MemoryPressure.watch(context, bundle.load(LoadOptions(provider = providerFor(context, bundle))))
        model = loaded
        state = state.copy(
            status = "${bundle.target}, ${bundle.quant}",
            takesText = loaded is TextModel,
            takesPictures = loaded !is TextModel || loaded.takesPictures
        )
        bundle.warnings.forEach(::say)
    }

    fun send(text: String) {
        val options = GenerateOptions(cancellation = Cancellation().also { cancellation = it })
        work {
            val message = Message(Role.USER, text, attached)
            attached = emptyList()
            say("You: $text")
            say("")
            val reply = (model as TextModel).generate(history + message, options) {
                state = state.copy(transcript = state.transcript + it)
            }
            history += listOf(message, Message(Role.ASSISTANT, reply.text))
            state = state.copy(status = reply.tokensPerSecond?.let { "%.1f tokens/s".format(it) }.orEmpty())
        }
    }

    fun look(photo: Uri) = work {
        val picture = Pictures.read(context, photo)
        when (val chosen = model) {
            is Classifier -> predict { chosen.predict(picture) }

            is Segmenter -> predict { chosen.predict(picture).predictions }

            else -> {
                attached = attached + picture
                say("Photo attached. Ask about it.")
            }
        }
    }

    fun stop() = cancellation.cancel()

    override fun close() {
        stop()
        worker.execute { model?.close() }
        worker.shutdown()
    }

    private fun predict(predictions: () -> List<Prediction>) {
        val start = System.nanoTime()
        say(predictions().joinToString("\n") { "%s  %.0f%%".format(it.label, 100 * it.score) })
        state = state.copy(status = "%.0f ms".format((System.nanoTime() - start) / 1e6))
    }

    private fun say(paragraph: String) {
        state =
            state.copy(transcript = if (state.transcript.isEmpty()) paragraph else "${state.transcript}\n\n$paragraph")
    }

    private fun work(task: () -> Unit) = worker.execute {
        state = state.copy(busy = true)
        runCatching(task).onFailure {
            state = state.copy(status = "Failed")
            say(it.message ?: "$it")
        }
        state = state.copy(busy = false)
    }
}
