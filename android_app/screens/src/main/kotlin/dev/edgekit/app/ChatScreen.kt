package dev.edgekit.app

import android.text.InputType
import android.view.Gravity
import android.widget.EditText
import android.widget.ScrollView

/** By Android's thermal status. */
private val HEAT = listOf("Cool", "Warm", "Hot", "Very hot")
private val LIVE_TASKS = setOf("classification", "detection", "segmentation")

/** One model: its conversation, a line of status, and what is being written. */
internal class ChatScreen(private val look: Look) {
    val back = Icon(look, Shape.BACK, look.ink, purpose = "Back to the models")
    val photo = Icon(look, Shape.PHOTO, look.accent, look.washed(look.accent), "Add a photo")
    val camera = Icon(look, Shape.CAMERA, look.accent, look.washed(look.accent), "Use the camera")
    val removePhoto = Icon(look, Shape.REMOVE, look.faint, purpose = "Remove the photo")
    val send = Icon(look, Shape.SEND, look.onAccent, look.accent, "Send")
    val stop = Icon(look, Shape.STOP, look.page, look.ink, "Stop")
    val status = look.line(12, look.faint)
    val heat = look.label("", 12, look.faint)
    val bubbles = Bubbles(look)
    val preview = look.thumbnail(null)
    val modes = Mode.entries.associateWith {
        look.label(it.label, 14, bold = true).apply {
            gravity = Gravity.CENTER
            minHeight = look.dp(40)
            with(look) { pad(16, 0) }
        }
    }
    val choosePhoto = look.label("Choose a photo", 16, look.onAccent, bold = true).apply {
        gravity = Gravity.CENTER
        background = look.pressable(look.accent, 24)
        minHeight = look.dp(48)
    }
    val input = EditText(look.context).apply {
        hint = "Message"
        textSize = 16f
        inputType = InputType.TYPE_CLASS_TEXT or InputType.TYPE_TEXT_FLAG_MULTI_LINE or
            InputType.TYPE_TEXT_FLAG_CAP_SENTENCES
        maxLines = 5
        minHeight = look.dp(48)
        background = look.rounded(look.card, 24)
        setTextColor(look.ink)
        setHintTextColor(look.faint)
        with(look) { pad(18, 10) }
    }

    private val title = look.line(18, bold = true)
    private val facts = look.label("", 13, look.faint)
    private val invitation = look.label("", 15, look.faint).apply {
        gravity = Gravity.CENTER
        with(look) { pad(40, 0) }
    }
    private val scroll = ScrollView(look.context).apply { addView(bubbles.root) }
    private val modeRow = with(look) {
        row {
            pad(6, 4)
            modes.values.forEach { add(it, 6) }
        }
    }
    private val attachment = with(look) {
        row {
            pad(14, 4)
            add(preview, size = 64)
            add(removePhoto, size = 48)
        }
    }

    val root = with(look) {
        val names = column {
            add(title)
            add(facts)
        }
        val header = row {
            pad(6, 8)
            add(back, size = 48)
            add(names, 4, grows = true)
        }
        val statusLine = row {
            pad(20, 4)
            add(status, grows = true)
            add(heat, 12)
        }
        val composer = row {
            gravity = Gravity.BOTTOM
            setPadding(dp(6), dp(2), dp(12), dp(10))
            add(photo, 6, size = 48)
            add(input, 6, grows = true)
            add(choosePhoto, 6, grows = true)
            add(camera, 6, size = 48)
            add(send, 6, size = 48)
            add(stop, 6, size = 48)
        }
        column {
            add(header)
            add(invitation, grows = true)
            add(scroll, grows = true)
            listOf(statusLine, attachment, modeRow, composer).forEach { add(it) }
        }
    }

    fun show(state: State, thermalStatus: Int?) {
        val summary = state.chosen?.summary?.getOrNull()
        title.text = state.chosen?.name
        facts.text = summary?.run { "$size · $quant · $target" }
        status.text = state.status
        heat.text = thermalStatus?.let { HEAT[it.coerceIn(HEAT.indices)] }
        heat.setTextColor(if ((thermalStatus ?: 0) >= 2) look.bad else look.faint)
        showConversation(state)
        showComposer(state, takesText = summary?.task == "text", takesPictures = summary?.takesPictures == true)
    }

    private fun showConversation(state: State) {
        val summary = state.chosen?.summary?.getOrNull()
        invitation.text = when {
            !state.isLoaded -> "Checking and loading the model…"
            summary?.task == "image-to-image" -> "Choose a photo, and the model makes a new one of it."
            summary?.task != "text" -> "Choose a photo or use the camera, and the model says what it sees."
            summary.takesPictures && state.mode == Mode.CHAT -> "Add a photo, and ask about it."
            else -> state.mode.invitation
        }
        invitation.isShowing = state.bubbles.isEmpty()
        scroll.isShowing = !invitation.isShowing
        // A reader who has scrolled up stays there while a reply grows.
        val follows = scroll.scrollY + scroll.height + look.dp(48) >= bubbles.root.height
        val count = bubbles.root.childCount
        if (bubbles.show(state.bubbles) && (follows || count != state.bubbles.size)) {
            scroll.post { scroll.scrollTo(0, bubbles.root.height) }
        }
    }

    private fun showComposer(state: State, takesText: Boolean, takesPictures: Boolean) {
        val isReady = state.isLoaded && !state.isBusy
        attachment.isShowing = state.attached != null
        preview.setImageBitmap(state.attached)
        photo.isShowing = takesText && takesPictures
        choosePhoto.isShowing = !takesText && takesPictures
        camera.isShowing = state.chosen?.summary?.getOrNull()?.task in LIVE_TASKS
        input.isShowing = takesText
        modeRow.isShowing = takesText
        for ((mode, button) in modes) {
            button.isEnabled = isReady
            button.isSelected = mode == state.mode
            button.setTextColor(if (button.isSelected) look.accent else look.faint)
            button.background = look.pressable(if (button.isSelected) look.washed(look.accent) else look.page, 20)
        }
        stop.isShowing = state.isReplying
        send.isShowing = takesText && !state.isReplying
        listOf(photo, choosePhoto, camera, send).forEach { it.isEnabled = isReady }
        root.keepScreenOn = state.isBusy
    }
}
