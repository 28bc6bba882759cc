package dev.edgekit.app

import android.Manifest
import android.app.Activity
import android.content.Intent
import android.content.pm.PackageManager
import android.content.res.Configuration
import android.graphics.drawable.ColorDrawable
import android.os.Bundle
import android.view.View
import android.widget.FrameLayout

private const val PICK_PHOTO = 1
private const val ALLOW_CAMERA = 2
private const val CAMERA_REFUSED = "The app may not use the camera. Allow that under Permissions in its settings."

class MainActivity : Activity() {
    internal lateinit var models: ModelsScreen
    internal lateinit var chat: ChatScreen
    internal lateinit var live: CameraScreen
    internal var state = State()
        private set
    private var session: Session? = null
    private var camera: Camera? = null
    private var isInFront = false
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
        isInFront = true
        session?.refresh()
    }

    override fun onPause() {
        isInFront = false
        updateCamera()
        super.onPause()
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
    override fun onBackPressed() = if (state.chosen == null) super.onBackPressed() else goBack()

    override fun onDestroy() {
        heatWatch?.close()
        session?.close()
        super.onDestroy()
    }

    override fun onActivityResult(request: Int, result: Int, data: Intent?) {
        if (request == PICK_PHOTO && result == RESULT_OK) data?.data?.let { session?.look(it) }
    }

    /** No result at all means that the question was interrupted. */
    override fun onRequestPermissionsResult(request: Int, permissions: Array<String>, results: IntArray) {
        if (request != ALLOW_CAMERA || results.isEmpty()) return
        if (mayUseCamera()) session?.showCamera() else session?.hideCamera(CAMERA_REFUSED)
    }

    private fun buildScreens() {
        val look = Look(this)
        models = ModelsScreen(look) { session?.choose(it) }
        chat = ChatScreen(look)
        live = CameraScreen(look, ::updateCamera)
        for (button in listOf(chat.back, live.back)) button.setOnClickListener { goBack() }
        chat.camera.setOnClickListener { askForCamera() }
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
                addView(live.root)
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
        chat.root.isShowing = state.chosen != null && state.lens == null
        live.root.isShowing = state.lens != null
        models.show(state.shelf)
        chat.show(state, thermalStatus)
        live.show(state)
        updateCamera()
    }

    private fun mayUseCamera() = checkSelfPermission(Manifest.permission.CAMERA) == PackageManager.PERMISSION_GRANTED

    private fun askForCamera() {
        if (mayUseCamera()) {
            session?.showCamera()
        } else {
            requestPermissions(arrayOf(Manifest.permission.CAMERA), ALLOW_CAMERA)
        }
    }

    /** The camera is open only while its screen shows, and the app is in front. */
    private fun updateCamera() {
        val lens = state.lens
        val surface = if (isInFront && lens != null) live.surface else null
        if (surface === camera?.preview) return
        camera?.close()
        camera = surface?.let { session?.openCamera(checkNotNull(lens), it, live::displayQuarters) }
    }

    private fun send() {
        val text = chat.input.text.toString().trim()
        if (text.isEmpty()) return
        chat.input.text.clear()
        session?.send(text)
    }

    private fun goBack() {
        if (state.lens == null) session?.leave() else session?.hideCamera()
    }
}
