package dev.edgekit.tokenizer

private val BYTES_BY_CHARACTER = BYTE_CHARACTERS.withIndex().associate { (byte, character) ->
    character to byte.toByte()
}
private val BYTE_TOKEN = Regex("<0x([0-9A-Fa-f]{2})>")

/** One stage on the way from tokens to text. */
internal fun decoder(stage: Stage): (List<String>) -> List<String> = when (stage.type) {
    "ByteLevel" -> { tokens -> listOf(tokens.flatMap(::bytesOf).toByteArray().decodeToString()) }

    "ByteFallback" -> ::joinBytes

    "Fuse" -> { tokens -> listOf(tokens.joinToString("")) }

    "Replace" -> replacer(stage).let { replace -> { tokens -> tokens.map(replace) } }

    "Strip" -> { tokens -> tokens.map { strip(it, stage) } }

    "Metaspace" -> { tokens ->
        tokens.mapIndexed { index, token ->
            token.replace(stage.replacement, if (index == 0 && stage.scheme != "never") "" else " ")
        }
    }

    else -> unsupported("the decoder ${stage.type}")
}

/** An added token is plain text. */
private fun bytesOf(token: String): List<Byte> = token.map {
    BYTES_BY_CHARACTER[it]
        ?: return token.toByteArray().toList()
}

private fun strip(token: String, stage: Stage): String {
    fun strippable(character: Char) = stage.content == "$character"
    val rest = token.drop(token.take(stage.start).takeWhile(::strippable).length)
    return rest.dropLast(rest.takeLast(stage.stop).takeLastWhile(::strippable).length)
}

/** One stray byte turns its whole run into replacement characters. */
private fun joinBytes(tokens: List<String>): List<String> = buildList {
    val run = ArrayList<Byte>()
    for (token in tokens + null) {
        val byte = token?.let(BYTE_TOKEN::matchEntire)?.groupValues?.get(1)?.hexToByte()
        if (byte != null) {
            run += byte
            continue
        }
        val text = run.toByteArray().decodeToString()
        if (run.isNotEmpty()) add(if (text.toByteArray().toList() == run) text else "\uFFFD".repeat(run.size))
        run.clear()
        token?.let(::add)
    }
}
