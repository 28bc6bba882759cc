package dev.edgekit.text

import dev.edgekit.LoadOptions
import dev.edgekit.ModelBundle
import dev.edgekit.binding.NativeModel
import dev.edgekit.binding.PartRole
import dev.edgekit.engine.Engine
import dev.edgekit.engine.EngineSettings
import dev.edgekit.engine.OWN_RUNTIME
import dev.edgekit.engine.Owner
import dev.edgekit.engine.checkPlacement
import dev.edgekit.onnx.GraphDecoder
import dev.edgekit.onnx.TileEncoder
import kotlinx.serialization.json.JsonPrimitive
import kotlinx.serialization.json.buildJsonObject
import kotlinx.serialization.json.put

/** The JSON of `edgekit_options`, which the library checks. */
internal fun settingsOf(options: LoadOptions): String = buildJsonObject {
    put("context", options.context)
    put("draft", options.draft?.let { JsonPrimitive(it.folder.path) } ?: JsonPrimitive(options.bundledDraft))
    put("parallel", options.parallel)
    put("prompt_lookup", options.promptLookup)
    put("kv_budget", options.kvBudget)
    put("kv_policy", options.kvPolicy?.name?.lowercase())
    put("memory_budget", options.memoryBudget)
    put("prefix_memory", options.prefixMemory)
}.toString()

/** How a language model is opened: a copy of the options, which the caller may change later. */
internal class Loading(val bundle: ModelBundle, options: LoadOptions) {
    init {
        checkPlacement(bundle.manifest, options)
    }

    val engineSettings = EngineSettings(options)
    private val draft = options.draft
    private val settings = settingsOf(options)

    /** Opens the model, or clones [original], and lends ONNX Runtime to each part that needs it. */
    fun open(engine: Engine, original: NativeModel? = null): NativeModel {
        val lender = engine.own(Owner()) // Lent memory must be freed after the model, so it is owned before.
        val model = original?.cloneFor(engine) ?: NativeModel.open(engine, settings)
        for ((role, source) in mapOf(PartRole.DECODER to bundle, PartRole.DRAFT to draft)) {
            val slots = model.slotsOf(role)
            if (source == null || slots == 0 || source.manifest.onlyPart("decode").runtime == OWN_RUNTIME) continue
            model.attach(role, GraphDecoder(engine, lender, source, slots))
        }
        val encoder = bundle.manifest.run { text?.tiling?.let { onlyPart("encode_tile") } }
        if (encoder != null && encoder.runtime != OWN_RUNTIME) {
            model.attach(PartRole.ENCODER, TileEncoder(engine, encoder))
        }
        return model
    }
}
