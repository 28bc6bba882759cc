package dev.edgekit

public class LoadOptions(
    /** The default is one for each fast physical core, and at most 8. */
    public var threads: Int? = null,
    /** Tokens that the KV cache holds. The default is the one chosen at conversion. */
    public var context: Int? = null,
    public var provider: Provider = Provider.Cpu,
    /** Lets XNNPACK leave the operators that it lacks to the CPU provider. */
    public var allowFallback: Boolean = false
)

/** What computes a bundle. If it cannot, loading throws [ProviderException]. */
public sealed class Provider {
    public data object Cpu : Provider()

    public data object Xnnpack : Provider()

    /**
     * Qualcomm's NPU, for the parts of a `qnn` bundle that were compiled for it.
     * On Android, `Qualcomm.provider(context)` from edgekit-qnn fills in the libraries.
     */
    public class Qnn @JvmOverloads constructor(
        internal val pluginLibrary: String,
        internal val backendLibrary: String,
        /** Uses Qualcomm's emulator for x86-64, which is about a hundred times slower than the CPU. */
        internal val emulate: Boolean = false
    ) : Provider()
}
