package dev.edgekit.text

import dev.edgekit.BundleException
import dev.edgekit.InputException
import dev.edgekit.Message
import dev.edgekit.Role
import dev.edgekit.bundle.ChatFormat
import dev.edgekit.bundle.Trim
import dev.edgekit.requireInput
import java.time.LocalDateTime

private const val DATE = "{{date}}"

/** Writes the prompt that a chat format describes. The format's own text, and no message's, goes through [marked]. */
internal class ChatWriter(private val marked: (String) -> String, private val imageToken: String) {
    fun write(usual: ChatFormat, messages: List<Message>): String {
        requireInput(messages.drop(1).none { it.role == Role.SYSTEM }) { "Only the first message can be the system's." }
        requireInput(messages.all { it.role == Role.USER || it.pictures.isEmpty() }) {
            "Only the user's messages can have pictures."
        }
        val given = messages.firstOrNull()?.takeIf { it.role == Role.SYSTEM }
            ?: return joined(usual, messages, usual.startToUser)
        val switch = usual.switches.entries.firstOrNull { it.key in given.content }
        val format = switch?.value ?: usual
        val system = if (switch == null) given else Message(Role.SYSTEM, given.content.replace(switch.key, ""))
        requireInput(format.startToSystem != null) {
            "This bundle's chat format takes no system message. Put its text into the user's message. " +
                "If an earlier edgekit made the bundle, converting the model again may add one."
        }
        val turns = messages.drop(1)
        if (format.startPastEmptySystem != null && trimmed(format, "system", system.content).isEmpty()) {
            return joined(format, turns, format.startPastEmptySystem)
        }
        val before = if (format.assistantToSystem == null) emptyList() else turns.dropLast(1)
        return joined(format, before + system + turns.drop(before.size), format.startToUser)
    }

    private fun joined(format: ChatFormat, messages: List<Message>, startToUser: String) = buildString {
        val date = format.dateFormat?.let { strftime(it, LocalDateTime.now()) } ?: DATE
        for ((previous, message) in (listOf(null) + messages).zip(messages + null)) {
            val joint = marked(joint(format, previous?.role, message?.role, startToUser).replace(DATE, date))
            if (message == null || message.pictures.isEmpty()) {
                append(joint)
            } else {
                val dropped = format.droppedBeforePicture
                    ?: throw BundleException("This model's chat template needs Jinja to place a picture.")
                append(joint.removeSuffix(dropped))
            }
            if (message != null) append(content(format, message, followsSystem = previous?.role == Role.SYSTEM))
        }
    }

    /** Null is the start as [from], and the reply as [to]. */
    private fun joint(format: ChatFormat, from: Role?, to: Role?, startToUser: String): String = when (from to to) {
        null to Role.SYSTEM -> format.startToSystem
        Role.ASSISTANT to Role.SYSTEM -> format.assistantToSystem
        Role.SYSTEM to Role.USER -> format.systemToUser
        null to Role.USER -> startToUser
        Role.USER to Role.ASSISTANT -> format.userToAssistant
        Role.ASSISTANT to Role.USER -> format.assistantToUser
        Role.USER to null -> format.userToReply
        else -> null
    } ?: throw InputException(
        "This chat format has no place for ${to ?: "the reply"} after ${from ?: "the start"}. " +
            "After a system message, if it takes one, turns alternate from the user to the user."
    )

    private fun content(format: ChatFormat, message: Message, followsSystem: Boolean): String {
        val role = message.role.name.lowercase()
        val place = if (followsSystem) "after_system" else role
        val rule = format.ruleFor(place)
        val mark = rule.refusedMarks.firstOrNull { it in message.content }
        requireInput(mark == null) { "This model's chat template needs Jinja for \"$mark\" in the $role's message." }
        val content = trimmed(format, place, marked(imageToken).repeat(message.pictures.size) + message.content)
        requireInput(!rule.refusesBlank || !content.all(Trim.SPACES.removes)) {
            "This model's chat template needs Jinja for a blank message of the $role's."
        }
        return content
    }

    private fun trimmed(format: ChatFormat, place: String, content: String): String {
        val end = format.reasoningEnd
        if (place == "assistant" && !end.isNullOrEmpty() && end in content) {
            return trimmed(format, "after_reasoning", content.substringAfterLast(end))
        }
        val rule = format.ruleFor(place)
        return content.trimStart(rule.trimsStart.removes).trimEnd(rule.trimsEnd.removes)
    }
}
