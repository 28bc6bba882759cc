import dev.edgekit.Edgekit
import dev.edgekit.Embedder
import dev.edgekit.FinishReason
import dev.edgekit.GenerateOptions
import dev.edgekit.Message
import dev.edgekit.Role
import dev.edgekit.TextModel
import dev.edgekit.Tool
import java.io.File
import kotlin.system.exitProcess

const val USAGE = """Answers a question from a folder of notes, offline, in JSON.
Arguments: EMBEDDING_BUNDLE LANGUAGE_BUNDLE FOLDER QUESTION"""
const val WORDS_IN_A_PASSAGE = 100
const val SYSTEM = "You answer from the user's notes. Search them first. /no_think"
const val ANSWER = """{"type": "object", "required": ["answer", "file"], "properties": {
    "answer": {"type": "string", "maxLength": 400}, "file": {"type": "string", "maxLength": 100}}}"""
val SEARCH = Tool(
    "search_notes",
    "Finds the passages of the notes that are nearest in meaning to a query.",
    """{"type": "object", "properties": {"query": {"type": "string", "maxLength": 200}}, "required": ["query"]}"""
)

fun passagesOf(folder: File): List<String> =
    folder.walk().filter { it.isFile && it.extension.lowercase() in setOf("md", "txt") }.sorted().flatMap { file ->
        val words = file.readText().removePrefix("\uFEFF").split(Regex("\\s+")).filter(String::isNotEmpty)
        words.chunked(WORDS_IN_A_PASSAGE) { "${file.relativeTo(folder)}: ${it.joinToString(" ")}" }
    }.toList()

class Notes(private val embedder: Embedder, private val passages: List<String>) {
    private val index = embedder.embed(passages)

    fun nearest(query: String): String {
        val wanted = embedder.embed(query)
        val nearness = index.map { vector -> vector.zip(wanted, Float::times).sum() }
        return passages.indices.sortedByDescending(nearness::get).take(3).joinToString("\n\n") { passages[it] }
    }
}

fun answer(model: TextModel, notes: Notes, question: String): String {
    val messages = mutableListOf(Message(Role.SYSTEM, SYSTEM), Message(Role.USER, question))
    val options = GenerateOptions(temperature = 0.0, tools = listOf(SEARCH), toolChoice = SEARCH.name)
    val asked = model.generate(messages, options)
    messages += asked.message
    messages += asked.toolCalls.map { it.result(notes.nearest(it.arguments["query"] as String)) }

    options.toolChoice = "none"
    options.jsonSchema = ANSWER
    val reply = model.generate(messages, options)
    if (reply.finishReason != FinishReason.STOP) quit("The answer did not fit in the model's context.")
    return reply.text
}

fun quit(message: String): Nothing {
    System.err.println(message)
    exitProcess(1)
}

fun main(arguments: Array<String>) {
    if (arguments.size != 4) quit(USAGE)
    val (embeddingBundle, languageBundle, folder) = arguments.take(3).map(::File)
    val passages = passagesOf(folder).ifEmpty { quit("$folder has no .md or .txt file with text in it.") }
    Edgekit.loadEmbedder(embeddingBundle).use { embedder ->
        Edgekit.load(languageBundle).use { println(answer(it, Notes(embedder, passages), arguments[3])) }
    }
}
