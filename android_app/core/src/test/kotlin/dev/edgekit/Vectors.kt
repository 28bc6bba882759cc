package dev.edgekit

import dev.edgekit.bundle.json
import java.io.File
import javax.imageio.ImageIO

/** What tests/android/vectors.py wrote. */
internal fun vector(name: String): File = File(System.getProperty("vectors"), name).also {
    check(it.exists()) { "$it is missing. Run: python -m tests.android.vectors android_app/build/vectors" }
}

internal inline fun <reified T> cases(name: String): List<T> =
    json.decodeFromString<List<T>>(vector("$name.json").readText()).also { check(it.isNotEmpty()) }

internal fun picture(name: String): Picture =
    ImageIO.read(vector(name)).run { Picture(width, height, getRGB(0, 0, width, height, null, 0, width)) }

internal fun tokens(count: Int) = GenerateOptions(maxTokens = count, ignoreEos = true)
