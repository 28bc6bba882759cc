package dev.edgekit.android

import android.content.ComponentCallbacks2
import android.content.Context
import android.content.res.Configuration
import dev.edgekit.Model
import java.util.Collections
import java.util.WeakHashMap
import kotlin.concurrent.thread

/** When Android asks for memory, idle models give theirs back. Each loads again at its next call. */
public object MemoryPressure {
    private val models = Collections.newSetFromMap(WeakHashMap<Model, Boolean>())
    private val applications = Collections.newSetFromMap(WeakHashMap<Context, Boolean>())

    /** Returns [model]. There is nothing to undo. */
    @JvmStatic
    @Synchronized
    public fun <T : Model> watch(context: Context, model: T): T {
        val application = context.applicationContext
        if (applications.add(application)) application.registerComponentCallbacks(Callbacks)
        models += model
        return model
    }

    @Synchronized
    private fun trimAll() {
        val all = models.toList()
        thread(name = "edgekit-trim") { all.forEach(Model::trim) }
    }

    @Suppress("DEPRECATION", "OVERRIDE_DEPRECATION") // Android 13 and earlier still send these.
    private object Callbacks : ComponentCallbacks2 {
        override fun onTrimMemory(level: Int) {
            // UI_HIDDEN lies between the two, and says only that the user has looked elsewhere.
            val pressed = level == ComponentCallbacks2.TRIM_MEMORY_RUNNING_CRITICAL ||
                level >= ComponentCallbacks2.TRIM_MEMORY_BACKGROUND
            if (pressed) trimAll()
        }

        override fun onLowMemory() = trimAll()

        override fun onConfigurationChanged(configuration: Configuration) = Unit
    }
}
