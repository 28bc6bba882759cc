package dev.edgekit

import dev.edgekit.bundle.MANIFEST_NAME
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.parseManifest
import dev.edgekit.bundle.readManifestBytes
import dev.edgekit.bundle.readingFiles
import java.io.InputStream

/** What a bundle's manifest says of it, for a list of models. None of its files has been checked. */
public class BundleSummary private constructor(manifest: Manifest) {
    public val task: String = manifest.task
    public val target: String = manifest.target
    public val quant: String = manifest.quant
    public val sizeBytes: Long = manifest.files.values.sumOf { it.sizeBytes }
    public val takesPictures: Boolean = manifest.text?.tiling != null || manifest.preprocess != null
    public val hasRandomWeights: Boolean = manifest.source.randomWeights
    public val passedVerification: Boolean = manifest.verification.status == "passed"

    /** `executed`, `emulated`, `simulated` or `unverified`. */
    public val verificationMethod: String = manifest.verification.method

    /** The bundle's divergence from the float model, if that was measured. */
    public val kl: Double? = manifest.verification.kl

    public companion object {
        /** Reads the content of a bundle's `edgekit.json`, and closes the stream. */
        @JvmStatic
        public fun read(manifest: InputStream): BundleSummary =
            readingFiles(MANIFEST_NAME) { BundleSummary(parseManifest(readManifestBytes(manifest), MANIFEST_NAME)) }
    }
}
