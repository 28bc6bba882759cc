package dev.edgekit.app

import android.content.Context
import android.graphics.ImageFormat
import android.hardware.camera2.CameraCaptureSession
import android.hardware.camera2.CameraCharacteristics
import android.hardware.camera2.CameraDevice
import android.hardware.camera2.CameraManager
import android.hardware.camera2.params.OutputConfiguration
import android.hardware.camera2.params.SessionConfiguration
import android.media.Image
import android.media.ImageReader
import android.os.Handler
import android.os.Looper
import android.util.Size
import android.view.Surface
import java.util.concurrent.Executor
import java.util.concurrent.atomic.AtomicBoolean
import kotlin.math.abs

private const val WANTED_PIXELS = 1280 * 720

/** The model holds one image, and `acquireLatestImage` needs room for two. */
private const val OPEN_IMAGES = 3

private val Context.cameras get() = checkNotNull(getSystemService(CameraManager::class.java))

/** A camera on the phone's back, and the size of its frames as its sensor gives them. */
internal class Lens(val id: String, val size: Size, private val sensorDegrees: Int) {
    /** The clockwise degrees that make a frame upright on a display that is turned by so many quarters. */
    fun rotationFor(displayQuarters: Int) = (sensorDegrees - 90 * displayQuarters).mod(360)

    fun uprightSize(displayQuarters: Int) =
        if (rotationFor(displayQuarters) % 180 == 0) size else Size(size.height, size.width)
}

internal fun backLens(context: Context): Lens {
    for (id in context.cameras.cameraIdList) {
        val facts = context.cameras.getCameraCharacteristics(id)
        if (facts[CameraCharacteristics.LENS_FACING] != CameraCharacteristics.LENS_FACING_BACK) continue
        val streams = facts[CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP]
        val sizes = streams?.getOutputSizes(ImageFormat.YUV_420_888)
        val size = sizes?.minByOrNull { abs(it.width * it.height - WANTED_PIXELS) } ?: continue
        return Lens(id, size, facts[CameraCharacteristics.SENSOR_ORIENTATION] ?: 0)
    }
    error("This phone has no camera on its back.")
}

/**
 * An open camera, which draws on [preview]. It is made and closed on the main thread. [onImage] runs on the one
 * thread of [worker], and frames that come meanwhile are dropped.
 */
internal class Camera(
    private val context: Context,
    private val lens: Lens,
    val preview: Surface,
    private val displayQuarters: () -> Int,
    private val worker: Executor,
    private val onFailure: (String) -> Unit,
    private val onImage: (Image, rotation: Int) -> Unit
) : AutoCloseable {
    private val reader = lens.size.run { ImageReader.newInstance(width, height, ImageFormat.YUV_420_888, OPEN_IMAGES) }
    private val isBusy = AtomicBoolean()
    private var device: CameraDevice? = null
    private var isClosed = false

    init {
        reader.setOnImageAvailableListener({ guarded(::takeImage) }, Handler(Looper.getMainLooper()))
        guarded { context.cameras.openCamera(lens.id, context.mainExecutor, Opening()) }
    }

    override fun close() {
        isClosed = true
        device?.close()
        worker.execute(reader::close) // Closing frees the image that the model may be reading.
    }

    /** A dropped frame must be taken too: a full reader stalls the camera, and the preview with it. */
    private fun takeImage() {
        val image = reader.acquireLatestImage() ?: return
        if (!isBusy.compareAndSet(false, true)) return image.close()
        val rotation = lens.rotationFor(displayQuarters())
        worker.execute {
            image.use { onImage(it, rotation) }
            isBusy.set(false)
        }
    }

    /** Android's calls may come after [close], and any of ours throws once the camera has been taken away. */
    private fun guarded(work: () -> Unit) {
        if (!isClosed) runCatching(work).onFailure { onFailure("The camera failed: ${it.message}") }
    }

    private inner class Opening : CameraDevice.StateCallback() {
        override fun onOpened(opened: CameraDevice) {
            if (isClosed) return opened.close()
            device = opened
            guarded {
                val outputs = listOf(preview, reader.surface).map(::OutputConfiguration)
                val kind = SessionConfiguration.SESSION_REGULAR
                opened.createCaptureSession(SessionConfiguration(kind, outputs, context.mainExecutor, Configuring()))
            }
        }

        override fun onDisconnected(lost: CameraDevice) = giveUp(lost, "Another app has taken the camera.")

        override fun onError(lost: CameraDevice, error: Int) = giveUp(lost, "The camera failed with error $error.")

        private fun giveUp(lost: CameraDevice, reason: String) {
            lost.close()
            if (!isClosed) onFailure(reason)
        }
    }

    private inner class Configuring : CameraCaptureSession.StateCallback() {
        override fun onConfigured(session: CameraCaptureSession) = guarded {
            val request = session.device.createCaptureRequest(CameraDevice.TEMPLATE_PREVIEW)
            listOf(preview, reader.surface).forEach(request::addTarget)
            session.setRepeatingRequest(request.build(), null, null)
        }

        override fun onConfigureFailed(session: CameraCaptureSession) {
            if (!isClosed) onFailure("The camera cannot give frames of this size.")
        }
    }
}
