package dev.edgekit.app

import android.content.ContentProvider
import android.content.ContentValues
import android.net.Uri
import android.os.Binder
import android.os.ParcelFileDescriptor
import android.os.Process
import dev.edgekit.runner.Runner
import java.io.File
import java.io.PrintStream
import kotlin.concurrent.thread

private val ROOT_AND_SHELL = setOf(0, 2000)

/**
 * The headless runner. `content read --uri content://dev.edgekit.app.runner/PATH/job.json` runs that job in the
 * app's process, and prints its events. Unlike an instrumentation, a provider can be closed to other apps on every
 * version of Android.
 */
class RunnerProvider : ContentProvider() {
    override fun openFile(uri: Uri, mode: String): ParcelFileDescriptor {
        // The manifest's permission could also be granted to an app, with adb.
        if (Binder.getCallingUid() !in ROOT_AND_SHELL) throw SecurityException("Only adb can start the runner.")
        val context = checkNotNull(context)
        val (theirs, ours) = ParcelFileDescriptor.createPipe()
        thread(name = "edgekit-runner") {
            PrintStream(ParcelFileDescriptor.AutoCloseOutputStream(ours), false, "UTF-8").use { out ->
                val runner = Runner(PhoneHost(context)) {
                    out.println(it)
                    // The reader has gone: the run was discarded, or took too long.
                    if (out.checkError()) Process.killProcess(Process.myPid())
                }
                Benchmark.during(context) { runner.run(File(uri.path.orEmpty())) }
            }
        }
        return theirs
    }

    override fun onCreate() = true

    override fun getType(uri: Uri) = null

    override fun query(uri: Uri, columns: Array<String>?, where: String?, values: Array<String>?, order: String?) = null

    override fun insert(uri: Uri, values: ContentValues?) = null

    override fun update(uri: Uri, values: ContentValues?, where: String?, arguments: Array<String>?) = 0

    override fun delete(uri: Uri, where: String?, arguments: Array<String>?) = 0
}
