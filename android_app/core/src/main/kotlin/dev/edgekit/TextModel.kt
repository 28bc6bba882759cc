package dev.edgekit

import dev.edgekit.engine.EngineSettings
import dev.edgekit.engine.Gate
import dev.edgekit.engine.checkPlacement
import dev.edgekit.text.Arrangement
import dev.edgekit.text.Chat
import dev.edgekit.text.Generation
import dev.edgekit.text.Prompt
import dev.edgekit.text.Session
import dev.edgekit.text.StateFile
import dev.edgekit.tokenizer.Tokenizer
import java.io.File
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.channels.Channel
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.buffer
import kotlinx.coroutines.flow.channelFlow
import kotlinx.coroutines.launch

/** A language model. A prompt that starts like the last one and its reply computes only the rest. */
public class TextModel internal constructor(bundle: ModelBundle, options: LoadOptions) : Model(bundle) {
    init {
        checkPlacement(bundle.manifest, options)
    }

    internal val plan = Arrangement(bundle, options)
    internal val text = plan.text

    /** Tokens that a prompt and its reply can have together. */
    public val contextLength: Int = plan.context
    public val takesPictures: Boolean get() = text.tiling != null

    internal val tokenizer = Tokenizer.read(File(bundle.folder, text.tokenizer))
    internal val chat = Chat(text, tokenizer, contextLength)
    override val gate = Gate(bundle.folder, EngineSettings(options)) { Session(it, plan) }

    /** The reply to a user's message, piece by piece. It is computed on a thread of its own, while it is collected. */
    @JvmOverloads
    public fun stream(prompt: String, options: GenerateOptions = GenerateOptions()): Flow<String> =
        pieces(options) { promptOf(prompt, options) }

    @JvmOverloads
    public fun stream(messages: List<Message>, options: GenerateOptions = GenerateOptions()): Flow<String> =
        pieces(options) { promptOf(messages, options) }

    /** Blocks until the reply is whole. */
    @JvmOverloads
    public fun generate(
        prompt: String,
        options: GenerateOptions = GenerateOptions(),
        listener: TextListener? = null
    ): Reply = answer(options, options.cancellation, listener) { promptOf(prompt, options) }

    @JvmOverloads
    public fun generate(
        messages: List<Message>,
        options: GenerateOptions = GenerateOptions(),
        listener: TextListener? = null
    ): Reply = answer(options, options.cancellation, listener) { promptOf(messages, options) }

    /** Token ids go in as they are. */
    @JvmOverloads
    public fun generate(
        tokenIds: IntArray,
        options: GenerateOptions = GenerateOptions(),
        listener: TextListener? = null
    ): Reply = answer(options, options.cancellation, listener) { Prompt(tokenIds) }

    /** A row for each token, through the same graphs as generation. */
    public fun logits(tokenIds: IntArray): List<FloatArray> = gate.call {
        checkIds(tokenIds, room = 0)
        val width = text.vocabSize
        val all = FloatArray(tokenIds.size * width)
        gate.step { it.cache.compute(tokenIds.map(Int::toLong), all, rows = tokenIds.size) }
        List(tokenIds.size) { all.copyOfRange(it * width, (it + 1) * width) }
    }

    /**
     * Saves what the model has read, and returns the number of tokens. Python and C read the file too.
     *
     * With [opening], such as a system message, it first reads what every conversation that begins so will share.
     */
    @JvmOverloads
    public fun saveState(file: File, opening: List<Message>? = null, thinking: Boolean? = null): Int = gate.call {
        val shared = opening?.let { chat.sharedStart(it, thinking) }?.also { checkIds(it, room = 0) }
        // An opening that ends with a user's message may come as a whole prompt too.
        val asked = opening?.takeIf { it.lastOrNull()?.role == Role.USER }?.let { chat.prompt(it, null, thinking).ids }
        gate.step { session ->
            if (shared != null) {
                session.cache.compute(shared.map(Int::toLong), FloatArray(0), rows = 0)
                val common = asked?.dropLast(1)?.zip(shared.asList())?.takeWhile { (a, b) -> a == b }
                session.cache.promptLength = common?.let { it.size + 1 } ?: shared.size
            }
            StateFile(file, plan.bundle.manifest).write(session.cache)
        }
    }

    /** Replaces the cached prefix by a saved one, and returns its number of tokens. */
    public fun loadState(file: File): Int =
        gate.call { gate.step { StateFile(file, plan.bundle.manifest).read(it.cache) } }

    /** Forgets the cached prefix, so that the next call computes its whole prompt. */
    public fun reset(): Unit = gate.call { gate.step { it.reset() } }

    /** Collecting ends only after the work has, so the model is then free for the next call. */
    private fun pieces(options: GenerateOptions, prompt: () -> Prompt) = channelFlow {
        val cancellation = Cancellation()
        val job = launch(Dispatchers.IO) {
            (options.cancellation ?: Cancellation()).during(cancellation::cancel) {
                answer(options, cancellation, { trySend(it) }, prompt)
            }
        }
        try {
            job.join()
        } finally {
            cancellation.cancel()
        }
    }.buffer(Channel.UNLIMITED)

    private fun promptOf(prompt: String, options: GenerateOptions) = if (options.raw) {
        Prompt(tokenizer.encode(prompt, addSpecialTokens = true))
    } else {
        promptOf(listOf(Message(Role.USER, prompt)), options)
    }

    private fun promptOf(messages: List<Message>, options: GenerateOptions): Prompt {
        requireInput(!options.raw) { "Raw text is a string, not messages." }
        return chat.prompt(messages, options.tiles, options.thinking)
    }

    internal fun checkIds(ids: IntArray, room: Int) {
        requireInput(ids.isNotEmpty()) { "The prompt is empty." }
        val outside = ids.find { it !in 0 until text.vocabSize }
        requireInput(outside == null) { "Token id $outside is outside the vocabulary of ${text.vocabSize}." }
        if (ids.size + room > contextLength) throw ContextOverflowException(ids.size, contextLength)
    }

    private fun answer(
        options: GenerateOptions,
        cancellation: Cancellation?,
        listener: TextListener?,
        prompt: () -> Prompt
    ): Reply = gate.call {
        val checked = prompt().also { checkIds(it.ids, room = 1) }
        Generation(this, checked, options, listener).run(cancellation ?: Cancellation())
    }
}
