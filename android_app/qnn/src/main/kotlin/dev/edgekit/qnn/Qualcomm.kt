package dev.edgekit.qnn

import android.content.Context
import android.system.Os
import dev.edgekit.Provider
import dev.edgekit.ProviderException
import java.io.File

public object Qualcomm {
    /** For `LoadOptions.provider`. The NPU reads its code from real files, so the app must extract its libraries. */
    @JvmStatic
    public fun provider(context: Context): Provider {
        val folder = context.applicationInfo.nativeLibraryDir
        val (plugin, backend) = listOf("libonnxruntime_providers_qnn.so", "libQnnHtp.so").map { File(folder, it) }
        if (!plugin.isFile || !backend.isFile) {
            throw ProviderException(
                "Qualcomm's libraries are not in $folder. They need an arm64 phone, " +
                    "and an app built with edgekit-qnn and packaging.jniLibs.useLegacyPackaging."
            )
        }
        Os.setenv("ADSP_LIBRARY_PATH", folder, true)
        return Provider.Qnn(plugin.path, backend.path)
    }
}
