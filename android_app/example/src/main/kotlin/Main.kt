import dev.edgekit.Edgekit
import java.io.File

suspend fun main(arguments: Array<String>) {
    val (folder, question) = arguments
    Edgekit.load(File(folder)).use { model -> model.stream(question).collect(::print) }
    println()
}
