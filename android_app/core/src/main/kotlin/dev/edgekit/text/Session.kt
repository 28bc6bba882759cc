package dev.edgekit.text

import dev.edgekit.KvPolicy
import dev.edgekit.LoadOptions
import dev.edgekit.ModelBundle
import dev.edgekit.engine.Engine
import dev.edgekit.engine.OWN_RUNTIME
import dev.edgekit.requireInput

/** How a language model is put together: a checked copy of options that the caller may change later. */
internal class Arrangement(val bundle: ModelBundle, options: LoadOptions) {
    val text = checkNotNull(bundle.manifest.text)
    val draft = options.draft
    val promptLookup = options.promptLookup
    val policy = options.kvBudget?.let { options.kvPolicy ?: KvPolicy.WINDOW }

    /** The tokens that the KV cache holds, and those of the longest sequence. */
    val slots = options.kvBudget ?: options.context ?: text.contextLength
    val context = if (policy == null) slots else options.context ?: MAX_TOKENS

    init {
        val (name, least) = if (policy == null) "context" to 2 else "KV budget" to MIN_BUDGET
        requireInput(slots in least..text.maxContextLength) {
            "The $name must be from $least to this model's ${text.maxContextLength} tokens, not $slots."
        }
        requireInput(context in 2..maxOf(MAX_TOKENS, slots)) { "The context must be from 2 to $MAX_TOKENS tokens." }
        requireInput(options.kvPolicy == null || policy != null) {
            "kvPolicy chooses what to evict, so it needs kvBudget."
        }
        requireInput(policy == null || text.recurrentStates.isEmpty()) {
            "A model with recurrent layers cannot evict tokens. Give it a longer context in place of kvBudget."
        }
        draft?.manifest?.let { small ->
            requireInput(small.text?.recurrentStates.isNullOrEmpty()) { "A draft cannot have recurrent layers." }
            requireInput(small.text?.vocabSha256 == text.vocabSha256) {
                "${draft.folder} has another vocabulary than ${bundle.folder}, so it cannot be its draft. " +
                    "Take a smaller model of the same family, or use promptLookup."
            }
            requireInput(small.onlyPart("decode").runtime == OWN_RUNTIME) { "Convert the draft with --target cpu." }
        }
    }
}

/** A loaded language model: its cache, its eviction and its drafters. */
internal class Session(private val engine: Engine, private val plan: Arrangement) {
    private val manifest = plan.bundle.manifest
    val vocabSize = plan.text.vocabSize
    val plain: PlainDecoder = when (manifest.onlyPart("decode").runtime) {
        OWN_RUNTIME -> ProgramDecoder(engine, plan.bundle, plan.slots)
        else -> GraphDecoder(engine, manifest, plan.slots)
    }
    val cache = PrefixCache(
        when {
            plan.policy != null -> EvictingDecoder(plain as ProgramDecoder, plan.policy, plan.context)
            plan.text.recurrentStates.isEmpty() -> plain
            else -> RecurrentDecoder(manifest, plain)
        },
        plan.text.tiling?.let { TileEncoder(engine, manifest, it) }
    )
    val speculator = Speculator(listOfNotNull(PromptLookup.takeIf { plan.promptLookup }, plan.draft?.let(::drafter)))

    /** Forgets every cached token, the draft's too. */
    fun reset() {
        cache.clear()
        speculator.forget()
    }

    private fun drafter(bundle: ModelBundle): Drafter {
        val text = checkNotNull(bundle.manifest.text)
        val small = ProgramDecoder(engine, bundle, minOf(maxOf(plan.slots, MIN_BUDGET), text.maxContextLength))
        val fits = small.capacity >= plan.context
        val follower = if (fits) small else EvictingDecoder(small, KvPolicy.WINDOW, onlyGuesses = true)
        return DraftModel(follower, text.vocabSize, minOf(text.vocabSize, vocabSize))
    }
}
