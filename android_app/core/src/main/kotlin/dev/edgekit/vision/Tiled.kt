package dev.edgekit.vision

import dev.edgekit.Picture
import dev.edgekit.bundle.Tiling

/** [tiles] go row by row, and the last is the whole picture. [text] stands for them in a prompt. */
internal class Tiled(val tiles: List<Picture>, val text: String)

/** The tiles along the longer side that cover a picture's own pixels, up to the bundle's number. */
internal fun tilesFor(picture: Picture, tiling: Tiling): Int =
    minOf(tiling.tiles, (maxOf(picture.width, picture.height) - 1) / tiling.tileSize + 1)

/** As Idefics3 and SmolVLM do it. [count] is the number of tiles along the longer side. */
internal fun cut(picture: Picture, tiling: Tiling, count: Int): Tiled {
    val side = tiling.tileSize
    val longer = side * count
    val wide = picture.width >= picture.height

    // The reference's order of rounding decides some sizes.
    fun Picture.shorterSide() = (width.toDouble() / height).let { if (wide) longer / it else longer * it }.toInt()

    fun Picture.scaled(shorter: Int) =
        if (wide) resized(longer, shorter, tiling.filter) else resized(shorter, longer, tiling.filter)

    val even = picture.onWhite().scaled(picture.shorterSide().let { maxOf(it + it % 2, 1) })
    val whole = even.scaled(side * maxOf((even.shorterSide() + side - 1) / side, 1))

    val slots = tiling.imageToken.repeat(tiling.tokensPerTile)
    val boundary = tiling.boundaryToken
    val overview = boundary + tiling.overviewToken + slots + boundary
    if (count == 1) return Tiled(listOf(whole), overview)
    val tiles = ArrayList<Picture>()
    val text = StringBuilder()
    for (row in 0 until whole.height / side) {
        for (column in 0 until whole.width / side) {
            tiles += whole.crop(column * side, row * side, side, side)
            text.append("$boundary<row_${row + 1}_col_${column + 1}>$slots")
        }
        text.append('\n')
    }
    return Tiled(tiles + whole.resized(side, side, tiling.filter), "$text\n$overview")
}
