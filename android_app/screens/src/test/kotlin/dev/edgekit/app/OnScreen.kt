package dev.edgekit.app

import android.graphics.Bitmap
import android.graphics.Canvas
import android.graphics.Color
import android.view.View
import android.view.ViewGroup
import android.widget.TextView
import java.io.File
import java.util.concurrent.TimeUnit
import org.junit.runner.RunWith
import org.robolectric.Robolectric
import org.robolectric.RobolectricTestRunner
import org.robolectric.RuntimeEnvironment
import org.robolectric.android.controller.ActivityController
import org.robolectric.annotation.Config
import org.robolectric.annotation.GraphicsMode
import org.robolectric.shadows.ShadowLooper

/** The screens as a user works them, on real bundles. Each is drawn beside the vectors, as screen-NAME.png. */
@RunWith(RobolectricTestRunner::class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
@Config(sdk = [35], manifest = Config.NONE, qualifiers = "w360dp-h680dp-xhdpi", shadows = [FedReader::class])
abstract class OnScreen {
    protected val context = RuntimeEnvironment.getApplication()
    protected val vectors = File(System.getProperty("vectors")!!)
    protected lateinit var controller: ActivityController<MainActivity>
    protected val app get() = controller.get()

    /** All the text that a user can see. */
    protected val words get() = wordsIn(app.window.decorView)

    private fun wordsIn(view: View): String = when {
        !view.isShowing -> ""
        view is ViewGroup -> (0 until view.childCount).joinToString("") { wordsIn(view.getChildAt(it)) }
        else -> (view as? TextView)?.let { "${it.text}\n" }.orEmpty()
    }

    protected fun await(condition: () -> Boolean) {
        val deadline = System.currentTimeMillis() + 60_000
        while (!condition()) {
            check(System.currentTimeMillis() < deadline) { "it never happened: $words" }
            Thread.sleep(5)
            ShadowLooper.idleMainLooper()
        }
    }

    protected fun shelve(bundle: String, name: String = bundle) =
        File(context.getExternalFilesDir(null), name).also { vectors.resolve(bundle).copyRecursively(it) }

    protected fun start() {
        controller = Robolectric.buildActivity(MainActivity::class.java)
        app.setTheme(android.R.style.Theme_Material_Light_NoActionBar)
        controller.setup()
        await { app.state.shelf != null && !app.state.isBusy }
    }

    protected fun openFirst() {
        start()
        app.models.cards.getChildAt(0).performClick()
        await { app.state.chosen != null && !app.state.isBusy }
    }

    /** Returns how bright the page is, from 0 to 1. */
    protected fun draw(name: String): Float {
        repeat(3) { ShadowLooper.idleMainLooper(20, TimeUnit.MILLISECONDS) }
        val root = app.window.decorView
        val picture = Bitmap.createBitmap(root.width, root.height, Bitmap.Config.ARGB_8888)
        root.draw(Canvas(picture))
        vectors.resolve("screen-$name.png").outputStream().use { picture.compress(Bitmap.CompressFormat.PNG, 100, it) }
        return Color.luminance(picture.getPixel(2, 2))
    }
}
