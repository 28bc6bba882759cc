package dev.edgekit.app

import android.content.Context
import android.content.Intent
import android.content.IntentFilter
import android.net.Uri
import android.os.BatteryManager
import android.os.Build
import dev.edgekit.ModelBundle
import dev.edgekit.android.Pictures
import dev.edgekit.runner.RunnerHost
import java.io.File

private val EXTRAS = mapOf(
    "battery_status" to BatteryManager.EXTRA_STATUS,
    "battery_plugged" to BatteryManager.EXTRA_PLUGGED,
    "battery_voltage" to BatteryManager.EXTRA_VOLTAGE,
    "battery_temperature" to BatteryManager.EXTRA_TEMPERATURE
)
private val PROPERTIES = mapOf(
    "battery_current" to BatteryManager.BATTERY_PROPERTY_CURRENT_NOW,
    "battery_level" to BatteryManager.BATTERY_PROPERTY_CAPACITY,
    "battery_charge" to BatteryManager.BATTERY_PROPERTY_CHARGE_COUNTER
)
private const val ABSENT = Int.MIN_VALUE

/** Says which cores the system allows: top-app has all. The root means that the phone has no such groups. */
private fun cpuset() = runCatching { File("/proc/self/cpuset").readText().trim() }.getOrNull()?.takeIf { it != "/" }

@LaterApi
private object Chip {
    val name: String = if (Build.VERSION.SDK_INT >= Build.VERSION_CODES.S) Build.SOC_MODEL else Build.HARDWARE
}

internal class PhoneHost(private val context: Context) : RunnerHost {
    override val cpu = Chip.name

    override val versions = mapOf(
        "android" to Build.VERSION.RELEASE,
        "cpuset" to (cpuset() ?: "unknown")
    )

    override fun readPicture(file: File) = Pictures.read(context, Uri.fromFile(file))

    override fun provider(bundle: ModelBundle) = providerFor(context, bundle)

    /** Raw, as vendors differ in units and signs, and the agent works those out. */
    override fun readings(): Map<String, Double> = buildMap {
        val latest = context.registerReceiver(null, IntentFilter(Intent.ACTION_BATTERY_CHANGED))
        val battery = context.getSystemService(BatteryManager::class.java)
        EXTRAS.mapValuesTo(this) { latest?.getIntExtra(it.value, ABSENT) ?: ABSENT }
        PROPERTIES.mapValuesTo(this) { battery?.getIntProperty(it.value) ?: ABSENT }
        cpuset()?.let { put("top_cpuset", if ("top-app" in it) 1 else 0) }
        put("thermal_status", Heat(context).status ?: ABSENT)
    }.filterValues { it != ABSENT }.mapValues { it.value.toDouble() }
}
