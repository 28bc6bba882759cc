package dev.edgekit.app

import android.content.Context
import android.os.Build
import android.os.PowerManager

/** Android's thermal status, from 0 for none to 6 for a shutdown. Android 9 does not tell it. */
@LaterApi
internal class Heat(context: Context) {
    private val power = context.getSystemService(PowerManager::class.java)
        .takeIf { Build.VERSION.SDK_INT >= Build.VERSION_CODES.Q }

    val status: Int? get() = power?.currentThermalStatus

    /** Tells each status from now on, until the result is closed. */
    fun watch(tell: (Int) -> Unit): AutoCloseable {
        val power = power ?: return AutoCloseable {}
        val listener = PowerManager.OnThermalStatusChangedListener(tell)
        tell(power.currentThermalStatus)
        power.addThermalStatusListener(listener)
        return AutoCloseable { power.removeThermalStatusListener(listener) }
    }
}
