package dev.edgekit.android

import android.content.Context
import dev.edgekit.BundleStore
import dev.edgekit.ModelBundle
import java.io.File

/** Each bundle is copied and hashed only the first time. Keep these off the main thread. */
public object Bundles {
    /** A folder of the app's assets or of an install-time asset pack. Native code needs files, so it is copied. */
    @JvmStatic
    public fun fromAssets(context: Context, folder: String): ModelBundle =
        store(context).install(folder) { context.assets.open("${folder.trim('/')}/$it") }

    /** A download, or a folder under a delivered asset pack's `assetsPath()`. It is used where it is. */
    @JvmStatic
    public fun fromFolder(context: Context, folder: File): ModelBundle = store(context).open(folder)

    private fun store(context: Context) = BundleStore(File(context.noBackupFilesDir, "edgekit"))
}
