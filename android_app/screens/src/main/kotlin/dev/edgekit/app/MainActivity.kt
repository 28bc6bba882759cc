package dev.edgekit.app

import android.app.Activity
import android.app.AlertDialog
import android.content.Intent
import android.os.Build
import android.os.Bundle
import android.os.PowerManager

private const val PICK_PHOTO = 1
private val THERMAL_STATUSES = listOf("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")

class MainActivity : Activity() {
    internal lateinit var screen: Screen
    private var session: Session? = null
    private var state = State()
    private var stopWatchingHeat = {}

    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        if (intent.getBooleanExtra(BENCHMARK, false)) {
            Benchmark.show(this, intent.getBooleanExtra(SCREEN_ON, true))
            return
        }
        screen = Screen(this).apply { show(state) }
        session = Session(applicationContext) {
            state = it
            screen.show(it)
        }
        setContentView(screen.root)
        screen.choose.setOnClickListener { chooseBundle() }
        screen.send.setOnClickListener { send() }
        screen.stop.setOnClickListener { session?.stop() }
        screen.photo.setOnClickListener {
            startActivityForResult(Intent(Intent.ACTION_GET_CONTENT).setType("image/*"), PICK_PHOTO)
        }
        if (Build.VERSION.SDK_INT >= Build.VERSION_CODES.Q) watchHeat()
    }

    override fun onResume() {
        super.onResume()
        session?.refresh()
    }

    override fun onDestroy() {
        stopWatchingHeat()
        session?.close()
        super.onDestroy()
    }

    override fun onActivityResult(request: Int, result: Int, data: Intent?) {
        if (request == PICK_PHOTO && result == RESULT_OK) data?.data?.let { session?.look(it) }
    }

    private fun chooseBundle() {
        val shelf = state.shelf
        AlertDialog.Builder(this).setItems(
            shelf.map {
                it.name
            }.toTypedArray()
        ) { _, at -> session?.choose(shelf[at]) }.show()
    }

    private fun send() {
        val text = screen.input.text.toString()
        if (text.isBlank()) return
        screen.input.text.clear()
        session?.send(text)
    }

    private fun watchHeat() {
        val power = getSystemService(PowerManager::class.java) ?: return
        val listener = PowerManager.OnThermalStatusChangedListener {
            screen.thermal.text = "Throttling: ${THERMAL_STATUSES.getOrNull(it) ?: it}"
        }
        listener.onThermalStatusChanged(power.currentThermalStatus)
        power.addThermalStatusListener(listener)
        stopWatchingHeat = { power.removeThermalStatusListener(listener) }
    }
}
