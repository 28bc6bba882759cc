package dev.edgekit.text

import dev.edgekit.Picture
import dev.edgekit.Tensor
import dev.edgekit.bundle.Manifest
import dev.edgekit.bundle.Tiling
import dev.edgekit.engine.Engine
import dev.edgekit.engine.OWN_RUNTIME
import dev.edgekit.engine.byteCount
import dev.edgekit.engine.direct
import dev.edgekit.requireBundle
import dev.edgekit.vision.InputBuffer
import java.nio.ByteBuffer

/** The vision encoder and the connector: a tile in, embeddings for the decoder out. */
internal class TileEncoder(engine: Engine, manifest: Manifest, private val tiling: Tiling) {
    private val part = manifest.onlyPart("encode_tile")
    private val width = checkNotNull(manifest.text).hiddenSize
    private val input = InputBuffer(tiling, tiling.tileSize, tiling.tileSize, "float32")
    private val compute = if (part.runtime == OWN_RUNTIME) onProgram(engine) else onGraph(engine)

    private fun onGraph(engine: Engine): (ByteBuffer) -> FloatArray {
        val graph = engine.open(part)
        val port = part.inputs[0]
        val shape = port.fixedShape().map(Long::toInt)
        return { tile ->
            requireBundle(byteCount(port.dtype, *port.fixedShape()) == tile.capacity()) {
                "Part ${part.name} does not take what the bundle's preprocessing gives."
            }
            graph.compute(listOf(Tensor(port.dtype, shape, tile)))[0].toFloats()
        }
    }

    private fun onProgram(engine: Engine): (ByteBuffer) -> FloatArray {
        val program = engine.openProgram(part, part.settings["tokens"]?.toIntOrNull() ?: 0)
        val output = direct(byteCount("float32", tiling.tokensPerTile.toLong(), width.toLong())).asFloatBuffer()
        return { tile ->
            val pixels = tile.duplicate().order(tile.order()).apply { clear() }.asFloatBuffer()
            program.run(pixels, output, tokens = 1, rows = tiling.tokensPerTile, firstSlot = 0)
            FloatArray(output.capacity()).also { output.duplicate().get(it) }
        }
    }

    /** The last [count] of the tile's embeddings. */
    fun encode(tile: Picture, count: Int): Tokens {
        val values = compute(input.fill(tile))
        requireBundle(values.size == tiling.tokensPerTile * width && count <= tiling.tokensPerTile) {
            "The encoder does not give ${tiling.tokensPerTile} embeddings for a tile."
        }
        return Tokens.Embeddings(values.copyOfRange(values.size - count * width, values.size), count)
    }
}
