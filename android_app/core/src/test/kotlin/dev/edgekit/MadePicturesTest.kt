package dev.edgekit

import kotlin.math.abs
import kotlin.test.Test
import kotlin.test.assertEquals
import kotlin.test.assertTrue
import kotlinx.serialization.Serializable

class MadePicturesTest {
    @Serializable
    private class Case(val bundle: String, val picture: String, val expected: String)

    @Test
    fun `small pictures get the source's result, and transparent ones keep their alpha`() {
        for (case in cases<Case>("small_and_clear_pictures")) {
            val ours = Edgekit.loadImageModel(vector(case.bundle)).use { it.predict(picture(case.picture)) }
            val theirs = picture(case.expected)
            assertEquals(theirs.width to theirs.height, ours.width to ours.height)
            val worst = ours.toArgb().zip(theirs.argb).maxOf { (a, b) ->
                listOf(0, 8, 16, 24).maxOf { abs((a shr it and 255) - (b shr it and 255)) }
            }
            assertTrue(worst <= 1, "${case.bundle}, ${case.picture}: $worst levels")
        }
    }
}
