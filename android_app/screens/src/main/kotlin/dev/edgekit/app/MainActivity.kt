package dev.edgekit.app

import android.app.Activity
import android.content.Intent
import android.content.res.Configuration
import android.graphics.drawable.ColorDrawable
import android.os.Bundle
import android.view.View
import android.widget.FrameLayout

private const val PICK_PHOTO = 1

class MainActivity : Activity() {
    internal lateinit var models: ModelsScreen
    internal lateinit var chat: ChatScreen
    internal var state = State()
        private set
    private var session: Session? = null
    private var thermalStatus: Int? = null
    private var heatWatch: AutoCloseable? = null

    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        if (intent.getBooleanExtra(BENCHMARK, false)) {
            Benchmark.show(this, intent.getBooleanExtra(SCREEN_ON, true))
            return
        }
        session = Session(applicationContext) {
            state = it
            show()
        }
        buildScreens()
        heatWatch = Heat(this).watch {
            thermalStatus = it
            show()
        }
    }

    override fun onResume() {
        super.onResume()
        session?.refresh()
    }

    /** The model and the conversation stay when the phone turns, or goes dark. */
    override fun onConfigurationChanged(changed: Configuration) {
        super.onConfigurationChanged(changed)
        if (session == null) return
        val written = chat.input.text
        buildScreens()
        chat.input.text = written
    }

    @Suppress("DEPRECATION", "OVERRIDE_DEPRECATION") // The successor needs Android 13. The manifest keeps this one.
    override fun onBackPressed() = if (state.chosen == null) super.onBackPressed() else leave()

    override fun onDestroy() {
        heatWatch?.close()
        session?.close()
        super.onDestroy()
    }

    override fun onActivityResult(request: Int, result: Int, data: Intent?) {
        if (request == PICK_PHOTO && result == RESULT_OK) data?.data?.let { session?.look(it) }
    }

    private fun buildScreens() {
        val look = Look(this)
        models = ModelsScreen(look) { session?.choose(it) }
        chat = ChatScreen(look)
        chat.back.setOnClickListener { leave() }
        chat.send.setOnClickListener { send() }
        chat.stop.setOnClickListener { session?.stop() }
        chat.removePhoto.setOnClickListener { session?.removePhoto() }
        for ((mode, button) in chat.modes) button.setOnClickListener { session?.setMode(mode) }
        for (button in listOf(chat.photo, chat.choosePhoto)) {
            button.setOnClickListener {
                startActivityForResult(Intent(Intent.ACTION_GET_CONTENT).setType("image/*"), PICK_PHOTO)
            }
        }
        setContentView(
            FrameLayout(look.context).apply {
                fitsSystemWindows = true
                addView(models.root)
                addView(chat.root)
            }
        )
        paintWindow(look)
        show()
    }

    @Suppress("DEPRECATION") // The successors need Android 11 and 15.
    private fun paintWindow(look: Look) = with(window) {
        setBackgroundDrawable(ColorDrawable(look.page))
        statusBarColor = look.page
        navigationBarColor = look.page
        val darkIcons = View.SYSTEM_UI_FLAG_LIGHT_STATUS_BAR or View.SYSTEM_UI_FLAG_LIGHT_NAVIGATION_BAR
        decorView.systemUiVisibility = if (look.isDark) 0 else darkIcons
    }

    private fun show() {
        models.root.isShowing = state.chosen == null
        chat.root.isShowing = state.chosen != null
        models.show(state.shelf)
        chat.show(state, thermalStatus)
    }

    private fun send() {
        val text = chat.input.text.toString().trim()
        if (text.isEmpty()) return
        chat.input.text.clear()
        session?.send(text)
    }

    private fun leave() {
        session?.leave()
    }
}
