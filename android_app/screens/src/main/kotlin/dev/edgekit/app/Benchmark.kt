package dev.edgekit.app

import android.app.Activity
import android.content.Context
import android.os.PowerManager
import android.view.Gravity
import android.view.WindowManager
import android.widget.TextView

/** The extras with which the agent starts the activity before a job. */
internal const val BENCHMARK = "benchmark"
internal const val SCREEN_ON = "screen_on"

/** Keeps the phone as the agent set it, for as long as a job runs. */
internal object Benchmark {
    @Volatile
    private var shownIn: Activity? = null

    /**
     * Only the top app may use every core, and the phone may have locked since the last job. So the activity shows
     * over the lock screen, with a notice and nothing of the user's.
     */
    fun show(activity: Activity, screenOn: Boolean) {
        activity.setShowWhenLocked(true)
        if (screenOn) {
            activity.setTurnScreenOn(true)
            activity.window.addFlags(WindowManager.LayoutParams.FLAG_KEEP_SCREEN_ON)
        }
        val notice = TextView(activity).apply {
            text = "edgekit is measuring this phone."
            gravity = Gravity.CENTER
        }
        activity.setContentView(notice)
        shownIn = activity
    }

    /** The wake lock keeps a phone from suspending with its screen off. */
    fun during(context: Context, job: () -> Unit) {
        val power = context.getSystemService(PowerManager::class.java)
        val lock = power?.newWakeLock(PowerManager.PARTIAL_WAKE_LOCK, "edgekit:runner")?.apply { acquire() }
        try {
            job()
        } finally {
            lock?.release()
            shownIn?.run { runOnUiThread(::finish) }
            shownIn = null
        }
    }
}
