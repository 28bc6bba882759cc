package dev.edgekit.engine

import ai.onnxruntime.OrtEnvironment
import ai.onnxruntime.OrtException
import ai.onnxruntime.OrtHardwareDevice.OrtHardwareDeviceType
import ai.onnxruntime.OrtProvider
import ai.onnxruntime.OrtSession.SessionOptions
import dev.edgekit.BundleException
import dev.edgekit.LoadOptions
import dev.edgekit.Provider
import dev.edgekit.ProviderException
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.Part
import dev.edgekit.requireInput

internal const val QNN_RUNTIME = "onnxruntime-qnn"
private const val QNN = "QNNExecutionProvider"

/** The processor of the parts that each runtime takes. The reference computes an NPU's parts on the CPU. */
private val PROCESSORS =
    mapOf(OWN_RUNTIME to "cpu", "onnxruntime" to "cpu", "onnxruntime-reference" to "npu", QNN_RUNTIME to "npu")

/** Before anything is loaded. */
internal fun checkPlacement(manifest: Manifest, options: LoadOptions) {
    val provider = options.provider
    manifest.parts.find { PROCESSORS[it.runtime] != it.processor }?.let {
        throw BundleException("Part ${it.name} needs ${it.runtime} on the ${it.processor}, which this library lacks.")
    }
    if (provider == Provider.Xnnpack && !options.allowFallback && manifest.parts.any { it.runtime == OWN_RUNTIME }) {
        throw ProviderException("XNNPACK computes ONNX graphs, and this bundle has none. Convert with --target onnx.")
    }
    options.engineOption?.let { option ->
        requireInput(manifest.parts.all { it.runtime == OWN_RUNTIME }) {
            "$option needs a language model that was converted with --target cpu."
        }
    }
    requireInput(manifest.split != null || listOf(options.server, options.apiKey, options.bits).all { it == null }) {
        "server, apiKey and bits are for a bundle that `edgekit split` made."
    }
    val compiled = manifest.parts.any { it.runtime == QNN_RUNTIME }
    if (compiled && provider !is Provider.Qnn) {
        throw ProviderException("This bundle is compiled for Qualcomm's NPU. Load it with edgekit-qnn's provider.")
    }
    if (!compiled && provider is Provider.Qnn) {
        throw ProviderException("No part of this bundle is compiled for Qualcomm's NPU. Convert with --target qnn.")
    }
}

internal fun SessionOptions.place(part: Part, settings: EngineSettings, threads: Int) {
    val provider = settings.provider
    setIntraOpNumThreads(threads)
    if (provider is Provider.Qnn && part.runtime == QNN_RUNTIME) return useQnn(part, provider, settings)
    if (part.settings["saturation"] != "impossible" && Operator.saturates) {
        addConfigEntry("session.x64quantprecision", "1")
        // That mode rewrites each matrix's zero point, and fails on those merged for being equal.
        addConfigEntry("optimization.disable_specified_optimizers", "ConstantSharing")
    }
    if (provider != Provider.Xnnpack) return
    if (OrtProvider.XNNPACK !in OrtEnvironment.getAvailableProviders()) {
        throw ProviderException("This build of ONNX Runtime has no XNNPACK. The one for Android does.")
    }
    if (!settings.allowFallback) addConfigEntry("session.disable_cpu_ep_fallback", "1")
    addConfigEntry("session.intra_op.allow_spinning", "0") // XNNPACK has threads of its own.
    addXnnpack(mapOf("intra_op_num_threads" to "$threads"))
}

private fun SessionOptions.useQnn(part: Part, qnn: Provider.Qnn, settings: EngineSettings) {
    // Android may list the NPU as a CPU. Arm has no emulator, so there the backend reaches an NPU or fails.
    val anyType = qnn.emulate || System.getProperty("os.arch") == "aarch64"
    val devices = synchronized(ort) {
        try {
            if (ort.epDevices.none { it.epName == QNN }) ort.registerExecutionProviderLibrary(QNN, qnn.pluginLibrary)
        } catch (error: OrtException) {
            throw ProviderException("Qualcomm's plugin did not load: ${error.message}", error)
        }
        ort.epDevices.filter { it.epName == QNN }
    }
    val device = devices.find { it.device.type == OrtHardwareDeviceType.NPU }
        ?: devices.find { anyType }
        ?: throw ProviderException("This device has no Qualcomm NPU. Ship a cpu bundle for it.")
    addConfigEntry("session.disable_cpu_ep_fallback", "1")
    val chip = part.settings.filterKeys { it == "soc_model" || it == "htp_arch" }
    val fixed = mapOf("backend_path" to qnn.backendLibrary, "offload_graph_io_quantization" to "0")
    val mode = "htp_performance_mode" to checkNotNull(settings.performanceMode)
    addExecutionProvider(listOf(device), chip + fixed + mode)
}
