package dev.edgekit.app

import android.app.Activity
import android.content.Intent
import android.graphics.Color
import android.net.Uri
import android.os.BatteryManager
import android.os.PowerManager
import android.view.View
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFalse
import kotlin.test.assertTrue
import org.json.JSONObject
import org.robolectric.RuntimeEnvironment
import org.robolectric.Shadows.shadowOf

class ScreensTest : OnScreen() {
    private fun ask(text: String) {
        app.chat.input.setText(text)
        app.chat.send.performClick()
        await { text in words }
    }

    private fun choose(mode: Mode) {
        app.chat.modes.getValue(mode).performClick()
        await { mode.invitation in words && !app.state.isBusy }
    }

    private fun pick(button: View, photo: String) {
        button.performClick()
        val answer = Intent().setData(Uri.fromFile(vectors.resolve(photo)))
        shadowOf(app).run { receiveResult(nextStartedActivity, Activity.RESULT_OK, answer) }
    }

    private fun goDark() {
        RuntimeEnvironment.setQualifiers("+night")
        app.onConfigurationChanged(context.resources.configuration)
    }

    @Test
    fun `without models it says how to get one`() {
        start()
        assertContains(words, "edgekit push")
        draw("empty")
    }

    @Test
    fun `the list has each model's size and verification`() {
        mapOf("smol" to "smollm2-135m", "vlm" to "tiny-vlm", "classifier" to "shapes").forEach(::shelve)
        shelve("llama", "unfinished").resolve("edgekit.json").run {
            writeText(readText().replace("\"passed\"", "\"failed\""))
        }
        shelve("llama", "was-cut-short").resolve("edgekit.json").writeText("{")
        start()
        for (part in listOf(
            "138 MB",
            "Verified · KL 0.00",
            "Chat with photos",
            "Failed verification",
            "Cannot be read"
        )) {
            assertContains(words, part)
        }
        assertFalse("edgekit push" in words)
        assertTrue(draw("models") > 0.8)
        goDark()
        assertTrue(draw("models-dark") < 0.1)
    }

    @Test
    fun `it chats, stops, shows speed and heat, and keeps all that in the dark`() {
        shelve("smol", "smollm2-135m")
        openFirst()
        draw("new-chat")
        ask("What is the capital of France?")
        await { "tokens/s" in words }
        assertContains(words, "Paris")

        shadowOf(context.getSystemService(PowerManager::class.java)).setCurrentThermalStatus(2)
        ask("Write a long story about it.")
        val before = words.length
        await { words.length > before + 150 }
        assertEquals(
            listOf(true, true, false),
            listOf("Hot" in words, app.chat.stop.isShowing, app.chat.send.isShowing)
        )
        draw("chat")
        app.chat.stop.performClick()
        await { "Stopped" in words && app.chat.send.isShowing }

        app.chat.input.setText("Go on")
        val shown = words
        goDark()
        assertEquals(shown, words)
        draw("chat-dark")
        app.chat.back.performClick()
        await { "Verified" in words }
    }

    @Test
    fun `it shows a tool call with its result, and a reply in JSON`() {
        shadowOf(context.getSystemService(BatteryManager::class.java))
            .setIntProperty(BatteryManager.BATTERY_PROPERTY_CAPACITY, 73)
        shelve("smol", "smollm2-135m")
        openFirst()
        choose(Mode.TOOLS)
        ask("How full is my battery?")
        await { app.state.bubbles.size > 2 && !app.state.isBusy }
        assertContains(words, "Tool call\nget_battery({})\n→ The battery is 73% full.")
        assertContains((app.state.bubbles.last() as Bubble.Reply).text, "73%")
        draw("tool-call")

        app.chat.back.performClick()
        await { "Verified" in words }
        app.models.cards.getChildAt(0).performClick()
        await { app.state.isLoaded && !app.state.isBusy }
        choose(Mode.JSON)
        ask("What is the capital of France?")
        await { "tokens/s" in words }
        val shown = (app.state.bubbles.last() as Bubble.Json).text
        assertContains(words, shown)
        assertContains(JSONObject(shown).getString("answer"), "Paris")
        assertTrue(JSONObject(shown).getJSONArray("topics").length() in 1..3)
        draw("json")
        goDark()
        draw("json-dark")
    }

    @Test
    fun `it classifies a photo as Python does`() {
        shelve("classifier", "shapes")
        openFirst()
        pick(app.chat.choosePhoto, "drawing.png")
        await { " ms" in words }
        draw("classifier")
        pick(app.chat.choosePhoto, "0.png")
        await { app.state.bubbles.size == 4 }
        val best = Regex(""""scores": \{"(\w+)": (0\.\d+)""").find(vectors.resolve("predictions.json").readText())!!
        val ours = (app.state.bubbles.last() as Bubble.Scores).predictions.first()
        assertEquals(best.groupValues[1], ours.label)
        assertEquals(best.groupValues[2].toFloat(), ours.score, 0.001f)
    }

    @Test
    fun `it draws a detector's boxes on a photo`() {
        shelve("detector", "colours")
        openFirst()
        pick(app.chat.choosePhoto, "square.png")
        await { " ms" in words && "green" in words }
        draw("detector")
        val drawn = (app.state.bubbles.first() as Bubble.Result).picture
        val row = List(drawn.width) { drawn.getPixel(it, drawn.height * 11 / 20) }.map { it != Color.BLACK }
        assertEquals(0.275, row.indexOf(true).toDouble() / drawn.width, 0.03)
        assertEquals(0.6, row.lastIndexOf(true).toDouble() / drawn.width, 0.03)
        assertFalse(row[drawn.width * 2 / 5])
    }

    @Test
    fun `it shows the picture that a model makes`() {
        shelve("enlarger")
        openFirst()
        pick(app.chat.choosePhoto, "drawing.png")
        await { app.state.bubbles.lastOrNull() is Bubble.Result }
        draw("enlarger")
    }

    @Test
    fun `a photo shows before it is sent, and can be removed`() {
        shelve("vlm", "tiny-vlm")
        openFirst()
        pick(app.chat.photo, "2.png")
        await { app.chat.preview.isShown }
        app.chat.removePhoto.performClick()
        await { !app.chat.preview.isShown }
        pick(app.chat.photo, "drawing.png")
        await { app.chat.preview.isShown && app.chat.send.isEnabled }
        app.chat.input.setText("What is this?")
        draw("photo")
        ask("What is this?")
        await { "tokens/s" in words }
        assertEquals(false to true, app.chat.preview.isShown to (app.state.bubbles.first() is Bubble.Photo))
    }

    @Test
    fun `a damaged bundle is a message`() {
        shelve("llama").resolve("decoder.program").delete()
        openFirst()
        assertContains(words, "is missing")
        assertFalse(app.chat.send.isEnabled)
        draw("damaged")
    }
}
