package dev.edgekit

import dev.edgekit.binding.NativeModel
import dev.edgekit.bundle.MANIFEST_NAME
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.checkHashes
import dev.edgekit.bundle.checkSizes
import dev.edgekit.bundle.parseManifest
import dev.edgekit.bundle.readManifestBytes
import dev.edgekit.bundle.readingFiles
import dev.edgekit.text.Loading
import dev.edgekit.text.settingsOf
import java.io.File

/** A bundle whose files have been checked. It holds no memory to speak of, and needs no closing. */
public class ModelBundle internal constructor(public val folder: File, internal val manifest: Manifest) {
    /** `text`, `embedding`, `classification`, `detection`, `segmentation`, `image-to-image` or `tensors`. */
    public val task: String get() = manifest.task
    public val target: String get() = manifest.target
    public val quant: String get() = manifest.quant

    /** Reasons not to trust its answers. */
    public val warnings: List<String>
        get() = listOfNotNull(
            "It failed its verification and was kept anyway.".takeIf { manifest.verification.status != "passed" },
            "It has random weights: its answers mean nothing.".takeIf { manifest.source.randomWeights }
        )

    /** The class for its task. */
    @JvmOverloads
    public fun load(options: LoadOptions = LoadOptions()): Model = when (task) {
        "text" -> loadText(options)
        "embedding" -> loadEmbedder(options)
        "classification" -> loadClassifier(options)
        "segmentation" -> loadSegmenter(options)
        "detection" -> loadDetector(options)
        "image-to-image" -> loadImageModel(options)
        "tensors" -> loadTensorModel(options)
        else -> throw BundleException("$folder is for $task, which the Kotlin runtime does not serve.")
    }

    @JvmOverloads
    public fun loadText(options: LoadOptions = LoadOptions()): TextModel = TextModel(Loading(forTask("text"), options))

    @JvmOverloads
    public fun loadEmbedder(options: LoadOptions = LoadOptions()): Embedder = Embedder(forTask("embedding"), options)

    @JvmOverloads
    public fun loadClassifier(options: LoadOptions = LoadOptions()): Classifier =
        Classifier(forTask("classification"), options)

    @JvmOverloads
    public fun loadSegmenter(options: LoadOptions = LoadOptions()): Segmenter =
        Segmenter(forTask("segmentation"), options)

    @JvmOverloads
    public fun loadDetector(options: LoadOptions = LoadOptions()): Detector = Detector(forTask("detection"), options)

    @JvmOverloads
    public fun loadImageModel(options: LoadOptions = LoadOptions()): ImageModel =
        ImageModel(forTask("image-to-image"), options)

    @JvmOverloads
    public fun loadTensorModel(options: LoadOptions = LoadOptions()): TensorModel =
        TensorModel(forTask("tensors"), options)

    /** Predicts a language model's memory from its manifest, and loads nothing. */
    @JvmOverloads
    public fun predictMemory(options: LoadOptions = LoadOptions()): MemoryPrediction {
        val (context, cacheBytes, peakBytes) = NativeModel.predict(forTask("text").folder, settingsOf(options))
        return MemoryPrediction(context.toInt(), cacheBytes, peakBytes.takeIf { it > 0 })
    }

    private fun forTask(wanted: String): ModelBundle {
        requireBundle(task == wanted) { "$folder is for $task, and this call loads a model for $wanted." }
        return this
    }

    public companion object {
        /** Hashes every file. A [BundleStore] does that only once. */
        @JvmStatic
        public fun open(folder: File): ModelBundle = readingFiles(folder) {
            unhashed(folder).also { checkHashes(folder, it.manifest) }
        }

        internal fun unhashed(folder: File): ModelBundle {
            val file = File(folder, MANIFEST_NAME)
            requireBundle(file.isFile) {
                val cause = if (folder.isDirectory) "it has no $MANIFEST_NAME" else "there is no such folder"
                "$folder is not a bundle: $cause. Make one with `edgekit convert`."
            }
            val manifest = parseManifest(readManifestBytes(file.inputStream()), file.path)
            checkSizes(folder, manifest)
            return ModelBundle(folder, manifest)
        }
    }
}
