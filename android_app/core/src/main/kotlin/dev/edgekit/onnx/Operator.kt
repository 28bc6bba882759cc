package dev.edgekit.onnx

import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtSession
import dev.edgekit.engine.Owner
import dev.edgekit.engine.direct

/** Models of one operator, for what ONNX Runtime's Java API cannot do by itself. Each lasts as long as the process. */
internal class Operator private constructor(
    name: String,
    inputs: List<Int>,
    output: Int,
    attribute: ByteArray? = null
) {
    private val names = inputs.indices.map { "in$it" }
    private val session = OrtSession.SessionOptions().use { options ->
        options.setIntraOpNumThreads(1)
        options.setCPUArenaAllocator(false) // A result's memory then goes back when it is closed.
        val node = names.map { text(1, it) } + text(2, "out") + text(4, name) + listOfNotNull(attribute)
        val ports = names.zip(inputs) { input, type -> port(11, input, type) } + port(12, "out", output)
        val graph = field(7, field(1, *node.toTypedArray()), text(2, name), *ports.toTypedArray())
        // IR version 10, the graph, and opset 21.
        ort.createSession(number(1, 10) + graph + field(8, number(2, 21)), options)
    }

    /** The result belongs to [owner]. */
    fun run(owner: Owner, vararg inputs: OnnxTensor): OnnxTensor =
        owner.own(session.run(names.zip(inputs).toMap()))[0] as OnnxTensor

    companion object {
        val toUnsigned by lazy {
            Operator("Cast", listOf(INT16), UINT16, field(5, text(1, "to"), number(3, UINT16), INTEGER_ATTRIBUTE))
        }

        /** On x86 without VNNI, pairs of uint8 times int8 products are added in 16 bits. */
        val saturates: Boolean by lazy {
            Owner().use { owner ->
                fun filled(dtype: String, value: Int) =
                    owner.own(direct(SIDE * SIDE).put(ByteArray(SIDE * SIDE) { value.toByte() }).tensor(dtype, 64, 64))

                val product = Operator("MatMulInteger", listOf(UINT8, INT8), INT32)
                product.run(owner, filled("uint8", 255), filled("int8", 127)).intBuffer[0] != 255 * 127 * SIDE
            }
        }
    }
}

private const val SIDE = 64

// From onnx.proto.
private const val UINT8 = 2
private const val INT8 = 3
private const val UINT16 = 4
private const val INT16 = 5
private const val INT32 = 6
private val INTEGER_ATTRIBUTE = byteArrayOf(0xA0.toByte(), 1, 2)

/** Protobuf, for field numbers below 16 and contents below 128 bytes. */
private fun field(number: Int, vararg content: ByteArray): ByteArray =
    content.fold(byteArrayOf((number shl 3 or 2).toByte(), content.sumOf { it.size }.toByte()), ByteArray::plus)

private fun text(number: Int, value: String) = field(number, value.toByteArray())

private fun number(number: Int, value: Int) = byteArrayOf((number shl 3).toByte(), value.toByte())

private fun port(number: Int, name: String, type: Int) =
    field(number, text(1, name), field(2, field(1, number(1, type))))
