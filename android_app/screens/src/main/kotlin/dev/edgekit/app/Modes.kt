package dev.edgekit.app

import android.content.Context
import android.os.BatteryManager
import dev.edgekit.Tool
import dev.edgekit.ToolCall
import java.time.LocalDate
import java.time.LocalTime
import java.time.temporal.ChronoUnit

/** How a language model answers the next message. */
internal enum class Mode(val label: String, val invitation: String) {
    CHAT("Chat", "Ask anything. Nothing leaves this phone."),
    TOOLS("Tools", "Ask about the time or the battery. The model calls a tool to find out."),
    JSON("JSON", "Ask anything. The reply is held to a JSON schema.")
}

/** The model does not see the schema, so the message says what it is. */
internal const val ANSWER_REQUEST = "Reply in JSON, with the answer and a list of its topics."
internal const val ANSWER_SCHEMA = """{"type": "object", "required": ["answer", "topics"], "properties": {
    "answer": {"type": "string", "maxLength": 300},
    "topics": {"type": "array", "minItems": 1, "maxItems": 3, "items": {"type": "string", "maxLength": 30}}}}"""

/** After a tool's result, a small model would write its call once more as its answer. */
internal const val PROSE = """\p{L}[^{}]*"""

/** Neither needs a permission, or changes anything. */
internal val PHONE_TOOLS = listOf(
    Tool("get_battery", "Says how full the phone's battery is."),
    Tool(
        "get_time",
        "Says what time it is, or what date.",
        """{"type": "object", "properties": {"part": {"enum": ["time", "date"]}}, "required": ["part"]}"""
    )
)

internal fun resultOf(call: ToolCall, context: Context): String = when {
    call.name == "get_battery" -> {
        val battery = checkNotNull(context.getSystemService(BatteryManager::class.java))
        "The battery is ${battery.getIntProperty(BatteryManager.BATTERY_PROPERTY_CAPACITY)}% full."
    }

    call.arguments["part"] == "date" -> "Today is ${LocalDate.now()}."

    else -> "It is ${LocalTime.now().truncatedTo(ChronoUnit.MINUTES)}."
}
