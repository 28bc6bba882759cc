package dev.edgekit.app

import android.Manifest
import android.content.pm.PackageManager
import android.graphics.ImageFormat
import android.graphics.Rect
import android.graphics.drawable.Drawable
import android.hardware.camera2.CameraCharacteristics
import android.hardware.camera2.CameraDevice
import android.hardware.camera2.CameraManager
import android.util.Size
import android.view.Surface
import android.view.SurfaceHolder
import dev.edgekit.Classifier
import dev.edgekit.Edgekit
import dev.edgekit.InputException
import dev.edgekit.Picture
import dev.edgekit.android.Pictures
import java.util.concurrent.CountDownLatch
import kotlin.test.BeforeTest
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertFalse
import kotlin.test.assertTrue
import org.json.JSONArray
import org.robolectric.Shadows.shadowOf
import org.robolectric.shadows.ShadowCameraCharacteristics
import org.robolectric.shadows.ShadowCameraManager
import org.robolectric.shadows.ShadowLooper
import org.robolectric.shadows.StreamConfigurationMapBuilder
import org.robolectric.util.ReflectionHelpers

/** The live screen, on Robolectric's Camera2. Only the images, and the preview's surface, are made here. */
class CameraScreenTest : OnScreen() {
    private val cameras = shadowOf(context.getSystemService(CameraManager::class.java))
    private val scene = vectors.resolve("scene.nv21").readBytes()
    private val reader get() = FedReader.made.last().first

    /** What Python finds in the upright scene: with the classifier, and with the detector. */
    private val pythons = JSONArray(vectors.resolve("sightings.json").readText()).let { both ->
        List(2) { both.getJSONArray(it).run { List(length(), ::getJSONObject) } }
    }

    private val isCameraOpen: Boolean
        get() = ReflectionHelpers.getStaticField<CameraDevice>(ShadowCameraManager::class.java, "lastDevice")
            .runCatching { createCaptureRequest(CameraDevice.TEMPLATE_PREVIEW) }.isSuccess

    @BeforeTest
    fun addCameras() {
        FedReader.made.clear()
        val streams = StreamConfigurationMapBuilder.newBuilder()
        for (size in listOf(Size(4000, 3000), Size(1280, 720), Size(320, 240))) {
            streams.addOutputSize(ImageFormat.YUV_420_888, size)
        }
        val sensors =
            mapOf(CameraCharacteristics.LENS_FACING_FRONT to 270, CameraCharacteristics.LENS_FACING_BACK to 90)
        for ((facing, degrees) in sensors) {
            val facts = ShadowCameraCharacteristics.newCameraCharacteristics()
            shadowOf(facts).set(CameraCharacteristics.LENS_FACING, facing)
            shadowOf(facts).set(CameraCharacteristics.SENSOR_ORIENTATION, degrees)
            shadowOf(facts).set(CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP, streams.build())
            cameras.addCamera("$facing", facts)
        }
    }

    private fun askForCamera(isAllowed: Boolean) {
        app.chat.camera.performClick()
        val asked = shadowOf(app).lastRequestedPermission
        assertEquals(listOf(Manifest.permission.CAMERA), asked.requestedPermissions.toList())
        if (isAllowed) shadowOf(context).grantPermissions(Manifest.permission.CAMERA)
        val answer = if (isAllowed) PackageManager.PERMISSION_GRANTED else PackageManager.PERMISSION_DENIED
        app.onRequestPermissionsResult(asked.requestCode, asked.requestedPermissions, intArrayOf(answer))
    }

    /** Does the system's part for the preview: gives it a surface, and shows the scene there. */
    private fun goLive(bundle: String, name: String) {
        shelve(bundle, name)
        openFirst()
        askForCamera(isAllowed = true)
        await { "Starting the camera" in words }
        val preview = app.live.preview
        val holder = object : SurfaceHolder by preview.holder {
            private val drawnOn = Surface()

            override fun getSurface() = drawnOn
        }
        shadowOf(preview).fakeSurfaceHolder.callbacks.forEach { it.surfaceChanged(holder, 0, 1280, 720) }
        preview.background = Drawable.createFromPath(vectors.resolve("scene.png").path)
        ShadowLooper.idleMainLooper()
        assertEquals(listOf(listOf(1280, 720, ImageFormat.YUV_420_888)), FedReader.made.map { it.second })
        assertTrue(isCameraOpen)
    }

    private fun feed(image: FedImage = sceneImage(scene)) = image.also {
        reader.feed(it)
        ShadowLooper.idleMainLooper()
    }

    @Test
    fun `it draws Python's boxes on the upright scene, also when the phone is upside down`() {
        goLive("detector", "colours")
        feed()
        await { "ms per frame" in words }
        draw("camera")
        val seen = app.state.seen!!.detections.sortedBy { it.label }
        assertEquals(listOf("green", "red"), seen.map { it.label })
        for ((theirs, ours) in pythons[1].sortedBy { it.getString("label") }.zip(seen)) {
            ours.box.run { listOf(left, top, right, bottom) }.forEachIndexed { at, side ->
                assertEquals(theirs.getJSONArray("box").getDouble(at), side.toDouble(), 2.0)
            }
        }
        assertEquals(720.0 / 1280, app.live.preview.run { 1.0 * width / height }, 0.01)

        shadowOf(app.live.root.display).setRotation(Surface.ROTATION_180)
        await { feed().isClosed && app.state.seen!!.detections.first { it.label == "green" }.box.top > 640 }
    }

    @Test
    fun `it names what it sees, and drops frames while the model is busy`() {
        goLive("classifier", "shapes")
        val hold = CountDownLatch(1)
        val first = feed(sceneImage(scene) { hold.await() })
        assertEquals(listOf(false, true, true), listOf(first, feed(), feed()).map { it.isClosed })
        hold.countDown()
        await { first.isClosed && "ms per frame" in words }
        draw("camera-labels")
        assertEquals(1, app.state.seen!!.timesMs.size)
        assertEquals(pythons[0][0].getDouble("score"), app.state.seen!!.predictions[0].score.toDouble(), 0.01)
        assertContains(words, pythons[0][0].getString("label"))
    }

    @Test
    fun `the camera closes on pause, and its frames outlast the model's work`() {
        goLive("classifier", "shapes")
        val hold = CountDownLatch(1)
        val image = feed(sceneImage(scene) { hold.await() })
        controller.pause()
        assertEquals(false to false, isCameraOpen to reader.isClosed)
        hold.countDown()
        await { image.isClosed && reader.isClosed }

        controller.resume()
        await { FedReader.made.size == 2 && isCameraOpen }
        app.live.back.performClick()
        await { "Choose a photo" in words && reader.isClosed && !isCameraOpen }
    }

    @Test
    fun `a camera that is taken away is a message`() {
        goLive("classifier", "shapes")
        cameras.triggerDisconnect()
        await { "Another app has taken the camera" in words && reader.isClosed }
    }

    @Test
    fun `without the permission, or a camera on the back, it says so`() {
        shelve("classifier", "shapes")
        openFirst()
        askForCamera(isAllowed = false)
        await { "may not use the camera" in words && !app.state.isBusy }
        draw("camera-refused")
        cameras.removeCamera("${CameraCharacteristics.LENS_FACING_BACK}")
        askForCamera(isAllowed = true)
        await { "no camera on its back" in words }
        assertFalse(app.live.root.isShowing || FedReader.made.isNotEmpty())
    }

    private fun Classifier.scores(image: FedImage) = predict(Pictures.of(image, 90)).map { it.label to it.score }

    @Test
    fun `an image gives the same with any pixel stride, and only its crop counts`() {
        Edgekit.loadClassifier(vectors.resolve("classifier")).use { model ->
            for (crop in listOf(null, Rect(200, 100, 700, 400))) {
                val found = (1..3).map { step -> model.scores(sceneImage(scene, step).apply { cropRect = crop }) }
                assertEquals(1, found.distinct().size)
            }
            val redThenBlue = ByteArray(4 * 8 * 4) { (if (it % 4 in listOf(3, it % 32 / 16 * 2)) 255 else 0).toByte() }
            val image = FedImage(8, 4, android.graphics.PixelFormat.RGBA_8888, listOf(FedPlane(redThenBlue, 32, 4)))
            image.cropRect = Rect(4, 1, 8, 4)
            val blue = Picture(3, 4, IntArray(12) { 0xFF0000FF.toInt() })
            assertEquals(model.predict(blue).map { it.label to it.score }, model.scores(image))

            assertFailsWith<InputException> { Pictures.of(image.apply { close() }) }
            assertFailsWith<InputException> { Pictures.of(FedImage(8, 4, ImageFormat.JPEG, emptyList())) }
        }
    }
}
