package dev.edgekit.app

import android.graphics.Bitmap
import dev.edgekit.Detection
import dev.edgekit.Prediction

/** All that the screens show. */
internal data class State(
    /** Null until the phone has been searched. */
    val shelf: List<Shelved>? = null,
    /** Null while the list shows. */
    val chosen: Shelved? = null,
    val bubbles: List<Bubble> = emptyList(),
    /** The preview of a photo that goes with the next message. */
    val attached: Bitmap? = null,
    /** Null unless the camera's screen shows. */
    val lens: Lens? = null,
    val seen: Seen? = null,
    val mode: Mode = Mode.CHAT,
    val status: String = "",
    val isLoaded: Boolean = false,
    val isBusy: Boolean = false,
    val isReplying: Boolean = false
)

/** What the model found in the camera's latest frame, and the times of the last few, from frame to result. */
internal class Seen(val predictions: List<Prediction>, val detections: List<Detection>, val timesMs: List<Double>) {
    val meanMs: Double get() = timesMs.average()
}

internal sealed interface Bubble {
    data class Question(val text: String) : Bubble

    data class Photo(val preview: Bitmap) : Bubble

    /** A picture that the model made, or drew on. It is shown whole. */
    data class Result(val picture: Bitmap, val description: String) : Bubble

    data class Reply(val text: String) : Bubble

    /** A reply that is held to a schema. */
    data class Json(val text: String) : Bubble

    /** A call that the model made, and what the tool gave it. */
    data class Call(val call: String, val result: String) : Bubble

    data class Scores(val predictions: List<Prediction>) : Bubble

    /** A warning or a failure. */
    data class Notice(val text: String) : Bubble
}
