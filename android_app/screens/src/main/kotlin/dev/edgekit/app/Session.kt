package dev.edgekit.app

import android.content.Context
import android.graphics.Bitmap
import android.media.Image
import android.net.Uri
import android.os.Handler
import android.os.Looper
import android.view.Surface
import dev.edgekit.Cancellation
import dev.edgekit.Classifier
import dev.edgekit.Detector
import dev.edgekit.FinishReason
import dev.edgekit.GenerateOptions
import dev.edgekit.ImageModel
import dev.edgekit.LoadOptions
import dev.edgekit.Message
import dev.edgekit.Model
import dev.edgekit.Picture
import dev.edgekit.Prediction
import dev.edgekit.Reply
import dev.edgekit.Role
import dev.edgekit.Segmenter
import dev.edgekit.TextListener
import dev.edgekit.TextModel
import dev.edgekit.android.MemoryPressure
import dev.edgekit.android.Pictures
import java.util.concurrent.Executors
import org.json.JSONObject

/** A file's name says enough on a phone's screen. */
private val FOLDERS = Regex("""(?<!\S)/\S+/""")

private const val LIVE_LABELS = 3
private const val AVERAGED_FRAMES = 30

private fun secondsSince(startNs: Long) = (System.nanoTime() - startNs) / 1e9

/** What the app does. All work and all state are on one thread of its own, and [show] is called on the main one. */
internal class Session(private val context: Context, private val show: (State) -> Unit) : AutoCloseable {
    private val worker = Executors.newSingleThreadExecutor { Thread(it, "edgekit-app") }
    private val main = Handler(Looper.getMainLooper())
    private val history = ArrayList<Message>()
    private var attached: Picture? = null
    private var model: Model? = null
    private var cancellation = Cancellation()
    private var state = State()
        set(value) {
            field = value
            main.post { show(value) }
        }

    fun refresh() = work { state = state.copy(shelf = shelf(context)) }

    fun choose(shelved: Shelved) = work {
        unload()
        state = State(state.shelf, shelved, isBusy = true)
        val start = System.nanoTime()
        val bundle = shelved.open()
        check(bundle.task != "embedding") { "An embedding model gives vectors, which this app has no way to show." }
        check(bundle.task != "tensors") { "This model gives plain tensors, which this app has no way to show." }
        model = MemoryPressure.watch(context, bundle.load(LoadOptions(provider = providerFor(context, bundle))))
        state = state.copy(isLoaded = true, status = "Loaded in %.1f s".format(secondsSince(start)))
        bundle.warnings.forEach { add(Bubble.Notice(it)) }
    }

    /** Goes back to the list, and frees the model. */
    fun leave() {
        stop()
        work {
            unload()
            state = State(shelf(context))
        }
    }

    fun send(text: String) {
        val stopper = Cancellation().also { cancellation = it }
        work {
            val message = Message(Role.USER, text, listOfNotNull(attached))
            state.attached?.let { add(Bubble.Photo(it)) }
            attached = null
            add(Bubble.Question(text))
            state = state.copy(attached = null, isReplying = true, status = "Reading…")
            answer(message, stopper)
        }
    }

    fun setMode(mode: Mode) = work { state = state.copy(mode = mode) }

    fun look(photo: Uri) = work {
        val bitmap = Pictures.bitmap(context, photo)
        val picture = Pictures.of(bitmap)
        val preview = previewOf(bitmap)
        when (val chosen = model) {
            is Classifier -> predict(preview) { chosen.predict(picture) }

            is Segmenter -> predict(preview) { chosen.predict(picture).predictions }

            is Detector -> timed { chosen.predict(picture) }.let { found ->
                val names = found.joinToString { it.label }.ifEmpty { "Nothing found" }
                add(Bubble.Result(withBoxes(bitmap, found), names))
                add(Bubble.Reply(names))
            }

            is ImageModel -> {
                add(Bubble.Photo(preview))
                val made = timed { chosen.predict(picture) }
                val result = Bitmap.createBitmap(made.toArgb(), made.width, made.height, Bitmap.Config.ARGB_8888)
                add(Bubble.Result(previewOf(result), "The model's picture"))
            }

            else -> {
                attached = picture
                state = state.copy(attached = preview)
            }
        }
    }

    fun showCamera() = work { state = state.copy(lens = backLens(context), seen = null) }

    fun hideCamera(reason: String? = null) = work {
        state = state.copy(lens = null, seen = null)
        reason?.let { add(Bubble.Notice(it)) }
    }

    /** Has the model look at the frames of a camera, until the caller closes that. */
    fun openCamera(lens: Lens, preview: Surface, displayQuarters: () -> Int) =
        Camera(context, lens, preview, displayQuarters, worker, ::hideCamera) { image, rotation ->
            if (state.lens != null) {
                runCatching { see(image, rotation) }.onFailure {
                    state = state.copy(lens = null)
                    report(it)
                }
            }
        }

    fun removePhoto() = work {
        attached = null
        state = state.copy(attached = null)
    }

    fun stop() = cancellation.cancel()

    override fun close() {
        stop()
        worker.execute(::unload)
        worker.shutdown()
    }

    /** Only the question and the last reply stay in the history, so that any mode can go on from it. */
    private fun answer(message: Message, cancellation: Cancellation) {
        val options = GenerateOptions(cancellation = cancellation)
        var messages = history + message
        if (state.mode == Mode.JSON) {
            options.jsonSchema = ANSWER_SCHEMA
            messages = history + Message(Role.USER, "${message.content}\n\n$ANSWER_REQUEST", message.pictures)
        }
        if (state.mode == Mode.TOOLS) {
            options.tools = PHONE_TOOLS
            options.toolChoice = "required"
            options.parallelToolCalls = false
            val asked = reply(messages, options)
            val call = asked.toolCalls.firstOrNull() ?: return
            val result = resultOf(call, context)
            add(Bubble.Call("$call", result))
            messages += listOf(asked.message, call.result(result))
            options.toolChoice = "none"
            options.regex = PROSE
        }
        val text = reply(messages, options).text
        if (text.isNotBlank()) history += listOf(message, Message(Role.ASSISTANT, text))
    }

    private fun reply(messages: List<Message>, options: GenerateOptions): Reply {
        val bubbleOf: (String) -> Bubble = if (options.jsonSchema == null) Bubble::Reply else Bubble::Json
        val earlier = state.bubbles
        val start = System.nanoTime()
        val written = StringBuilder()
        var firstS: Double? = null
        add(bubbleOf(""))
        options.onReasoning = TextListener { state = state.copy(status = "Thinking") }
        val reply = try {
            (model as TextModel).generate(messages, options) { piece ->
                firstS = firstS ?: secondsSince(start)
                val grown = bubbleOf(written.append(piece).toString())
                state = state.copy(bubbles = earlier + grown, status = "Writing · first token in %.1f s".format(firstS))
            }
        } finally {
            if (written.isBlank()) state = state.copy(bubbles = earlier)
        }
        if (options.jsonSchema != null && reply.finishReason == FinishReason.STOP) {
            state = state.copy(bubbles = earlier + Bubble.Json(JSONObject(reply.text).toString(2)))
        }
        if (reply.finishReason == FinishReason.LENGTH) {
            add(Bubble.Notice(reply.fault ?: "The context is full. Go back to start anew."))
        }
        val figures = listOfNotNull(
            "Stopped".takeIf { reply.finishReason == FinishReason.CANCELLED },
            reply.tokensPerSecond?.let { "%.1f tokens/s".format(it) },
            firstS?.let { "first token in %.1f s".format(it) }
        )
        state = state.copy(status = figures.joinToString(" · "))
        return reply
    }

    private fun see(image: Image, rotation: Int) {
        val start = System.nanoTime()
        val frame = Pictures.of(image, rotation)
        val detections = (model as? Detector)?.predict(frame).orEmpty()
        val predictions = when (val chosen = model) {
            is Classifier -> chosen.predict(frame, LIVE_LABELS)
            is Segmenter -> chosen.predict(frame).predictions.take(LIVE_LABELS)
            else -> emptyList()
        }
        val timesMs = (state.seen?.timesMs.orEmpty() + 1000 * secondsSince(start)).takeLast(AVERAGED_FRAMES)
        state = state.copy(seen = Seen(predictions, detections, timesMs))
    }

    private fun predict(preview: Bitmap, predictions: () -> List<Prediction>) {
        add(Bubble.Photo(preview))
        add(Bubble.Scores(timed(predictions)))
    }

    private fun <T> timed(task: () -> T): T {
        val start = System.nanoTime()
        return task().also { state = state.copy(status = "%.0f ms".format(1000 * secondsSince(start))) }
    }

    private fun unload() {
        model?.close()
        model = null
        attached = null
        history.clear()
    }

    private fun add(bubble: Bubble) {
        state = state.copy(bubbles = state.bubbles + bubble)
    }

    private fun report(failure: Throwable) {
        state = state.copy(status = "Failed")
        add(Bubble.Notice((failure.message ?: "$failure").replace(FOLDERS, "")))
    }

    private fun work(task: () -> Unit) = worker.execute {
        state = state.copy(isBusy = true)
        runCatching(task).onFailure(::report)
        state = state.copy(isBusy = false, isReplying = false)
    }
}
