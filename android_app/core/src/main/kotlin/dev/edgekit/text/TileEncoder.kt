package dev.edgekit.text

import dev.edgekit.Picture
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.Tiling
import dev.edgekit.engine.Engine
import dev.edgekit.requireBundle
import dev.edgekit.vision.InputBuffer

/** The vision encoder and the connector: a tile in, embeddings for the decoder out. */
internal class TileEncoder(engine: Engine, manifest: Manifest, private val tiling: Tiling) {
    private val graph = engine.open(manifest.onlyPart("encode_tile"))
    private val width = checkNotNull(manifest.text).hiddenSize
    private val input = InputBuffer(tiling, tiling.tileSize, tiling.tileSize, "float32")

    /** The last [count] of the tile's embeddings. */
    fun encode(tile: Picture, count: Int): Tokens {
        val values = graph.compute(input.fill(tile))[0]
        requireBundle(values.size == tiling.tokensPerTile * width && count <= tiling.tokensPerTile) {
            "The encoder does not give ${tiling.tokensPerTile} embeddings for a tile."
        }
        return Tokens.Embeddings(values.copyOfRange(values.size - count * width, values.size), count)
    }
}
