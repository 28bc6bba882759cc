package dev.edgekit.app

import android.graphics.Typeface
import android.view.Gravity
import android.view.View
import android.widget.ScrollView
import dev.edgekit.BundleSummary

internal val BundleSummary.purpose
    get() = when (task) {
        "text" -> if (takesPictures) "Chat with photos" else "Chat"
        "classification" -> "Names a photo"
        "segmentation" -> "Segments a photo"
        "detection" -> "Finds objects in a photo"
        "image-to-image" -> "Improves a photo"
        else -> "Tensors"
    }

internal val BundleSummary.size
    get() = when {
        sizeBytes >= 1e9 -> "%.2f GB".format(sizeBytes / 1e9)
        sizeBytes >= 1e6 -> "%.0f MB".format(sizeBytes / 1e6)
        else -> "%.0f kB".format(sizeBytes / 1e3)
    }

/** The list of models, or how to get the first. */
internal class ModelsScreen(private val look: Look, private val choose: (Shelved) -> Unit) {
    val cards = look.column { with(look) { pad(16, 8) } }
    val empty = with(look) {
        column {
            gravity = Gravity.CENTER
            pad(28, 24)
            val commands = label("edgekit convert smollm2-135m -o smol\nedgekit push smol", 12).apply {
                typeface = Typeface.MONOSPACE
                background = rounded(card, 12)
                setLineSpacing(0f, 1.4f)
                setTextIsSelectable(true)
                pad(14, 14)
            }
            val steps = "Connect this phone to a computer with USB debugging on, and run these there:"
            add(Icon(look, Shape.BOX, accent, washed(accent)), size = 72)
            add(label("No models yet", 20, bold = true), 20, side = Gravity.CENTER)
            add(label(steps, 15, faint).apply { gravity = Gravity.CENTER }, 8)
            add(commands, 20)
            add(label("Then open this app again.", 15, faint), 20, side = Gravity.CENTER)
        }
    }
    private val list = ScrollView(look.context).apply { addView(cards) }
    private var shown: List<Shelved>? = null

    val root = with(look) {
        column {
            val header = column {
                setPadding(dp(20), dp(24), dp(20), dp(4))
                add(label("Models", 30, bold = true))
                add(label("They run on this phone, with no network.", 14, faint), 2)
            }
            add(header)
            add(list, grows = true)
            add(empty, grows = true)
        }
    }

    fun show(shelf: List<Shelved>?) {
        empty.isShowing = shelf?.isEmpty() == true
        list.isShowing = !empty.isShowing
        if (shelf === shown) return
        shown = shelf
        cards.removeAllViews()
        shelf?.forEach { with(look) { cards.add(cardOf(it), 10) } }
    }

    private fun cardOf(shelved: Shelved): View = with(look) {
        val summary = shelved.summary.getOrNull()
        val (verdict, isGood) = verdictOf(summary)
        val colour = if (isGood) good else bad
        val facts = summary?.run { "$purpose · $quant · $target" } ?: shelved.summary.exceptionOrNull()?.message
        val name = line(17, bold = true).apply { text = shelved.name }
        val badge = label(verdict, 12, colour, bold = true).apply {
            background = rounded(washed(colour), 100)
            pad(9, 3)
        }
        val words = column {
            add(
                row {
                    add(name, grows = true)
                    add(label(summary?.size.orEmpty(), 14, faint), 8)
                }
            )
            add(label(facts.orEmpty(), 14, faint).apply { maxLines = 2 }, 2)
            add(badge, 8, side = Gravity.START)
        }
        row {
            background = pressable(card, 18)
            pad(14, 14)
            val shape = mapOf(null to Shape.BOX, "text" to Shape.CHAT)[summary?.task] ?: Shape.PHOTO
            add(Icon(look, shape, accent, washed(accent)), size = 44)
            add(words, 14, grows = true)
            setOnClickListener { choose(shelved) }
        }
    }

    private fun verdictOf(summary: BundleSummary?): Pair<String, Boolean> {
        val distance = summary?.kl?.let { " · KL %.4f".format(it) }.orEmpty()
        return when {
            summary == null -> "Cannot be read" to false
            summary.hasRandomWeights -> "Random weights" to false
            !summary.passedVerification -> "Failed verification$distance" to false
            summary.verificationMethod == "unverified" -> "Not verified" to false
            summary.verificationMethod == "executed" -> "Verified$distance" to true
            else -> "Verified, ${summary.verificationMethod}$distance" to true
        }
    }
}
