package dev.edgekit.app

import android.graphics.ImageFormat
import android.media.Image
import android.media.ImageReader
import android.os.Handler
import android.view.Surface
import java.nio.ByteBuffer
import org.robolectric.annotation.Implementation
import org.robolectric.annotation.Implements
import org.robolectric.annotation.RealObject
import org.robolectric.shadow.api.Shadow

class FedPlane(bytes: ByteArray, private val rowBytes: Int, private val sampleBytes: Int) : Image.Plane() {
    private val memory = ByteBuffer.allocateDirect(bytes.size).apply { duplicate().put(bytes) }

    override fun getBuffer(): ByteBuffer = memory

    override fun getRowStride() = rowBytes

    override fun getPixelStride() = sampleBytes
}

/** [onRead] is called as the planes are taken. */
class FedImage(
    private val across: Int,
    private val down: Int,
    private val pixelFormat: Int,
    private val given: List<FedPlane>,
    private val onRead: () -> Unit = {}
) : Image() {
    val isClosed get() = synchronized(this) { !mIsImageValid }

    init {
        mIsImageValid = true
    }

    override fun getWidth() = across

    override fun getHeight() = down

    override fun getFormat() = pixelFormat

    override fun getTimestamp() = 0L

    override fun getTransform() = 0

    override fun getScalingMode() = 0

    override fun getPlanes(): Array<Plane> = given.toTypedArray<Plane>().also { onRead() }

    override fun close() = synchronized(this) { mIsImageValid = false }
}

/** The frame scene.nv21 of the vectors, with its samples of U and V [step] bytes apart. */
fun sceneImage(nv21: ByteArray, step: Int = 2, onRead: () -> Unit = {}): FedImage {
    val (width, height, stride) = listOf(1280, 720, 1344)
    val (v, u) = List(2) { first ->
        // As on a phone, a plane ends with its last sample.
        val size = ((height / 2 - 1) * stride / 2 + width / 2 - 1) * step + 1
        FedPlane(ByteArray(size) { nv21[stride * height + it / step * 2 + first] }, stride / 2 * step, step)
    }
    val y = FedPlane(nv21.copyOf(stride * (height - 1) + width), stride, 1)
    return FedImage(width, height, ImageFormat.YUV_420_888, listOf(y, u, v), onRead)
}

/** An `ImageReader` that a test gives its images, in the place of the camera's driver. */
@Implements(ImageReader::class)
class FedReader {
    @RealObject
    private lateinit var real: ImageReader
    private val target = Surface()
    private var announce = {}
    private var waiting: Image? = null

    @Volatile
    var isClosed = false
        private set

    fun feed(image: Image) {
        waiting = image
        announce()
    }

    @Implementation
    fun getSurface() = target

    @Implementation
    fun setOnImageAvailableListener(listener: ImageReader.OnImageAvailableListener, handler: Handler) {
        announce = { handler.post { listener.onImageAvailable(real) } }
    }

    @Implementation
    fun acquireLatestImage(): Image? = waiting.also { waiting = null }

    @Implementation
    fun close() {
        isClosed = true
    }

    companion object {
        /** Each reader that was made, with its width, height and format. */
        val made = ArrayList<Pair<FedReader, List<Int>>>()

        @JvmStatic
        @Implementation
        @Suppress("UNUSED_PARAMETER")
        fun newInstance(width: Int, height: Int, format: Int, maxImages: Int): ImageReader =
            Shadow.newInstanceOf(ImageReader::class.java).also {
                made += Shadow.extract<FedReader>(it) to listOf(width, height, format)
            }
    }
}
