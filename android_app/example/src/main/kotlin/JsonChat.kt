import dev.edgekit.*
import java.io.File

suspend fun main(arguments: Array<String>) {
    val schema = """{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}"""
    val messages = listOf(Message(Role.SYSTEM, "Name the city, in JSON."), Message(Role.USER, arguments[1]))
    Edgekit.load(File(arguments[0])).use { it.stream(messages, GenerateOptions(jsonSchema = schema)).collect(::print) }
}
