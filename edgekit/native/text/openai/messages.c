#include "messages.h"

enum { MOST_MESSAGES = 4096, MOST_PARTS = 1024, MOST_CHARACTERS = 4 << 20, MOST_PICTURES = 32 };

struct totals {
    size_t characters, pictures;
};

static bool is_read(const char *key) {
    return IS_AMONG(key, "role", "content", "reasoning_content", "reasoning", "thinking", "name",
                    "tool_call_id", "tool_calls");
}

// Says whether a key of a message changes no answer.
static bool is_label(const char *key) {
    return IS_AMONG(key, "id", "cache_control", "parsed", "provider_specific_fields",
                    "reasoning_details");
}

static json *counted_text(scope *s, const char *text, struct totals *totals) {
    totals->characters += character_count(text);
    return json_string(s, text);
}

static json *read_part(scope *s, struct fields part, struct totals *totals) {
    require_field(s, part, "type");
    const char *type = CHOICE_FIELD(s, part, "type", "text", "image", "image_url");
    if (equal(type, "image_url")) {
        refuse(s, "This library decodes no pictures, so it takes no image_url. Pass the pixels to "
                  "edgekit_run, with a part {\"type\": \"image\"} for each picture.");
    }
    json *ours = JSON_OBJECT_OF(s, {"type", json_string(s, type)});
    if (equal(type, "text")) {
        require_field(s, part, "text");
        json_set(s, ours, "text", counted_text(s, text_field(s, part, "text"), totals));
    } else {
        totals->pictures++;
    }
    return ours;
}

// Returns one text, unless there are pictures among the parts.
static json *read_content(scope *s, struct fields message, struct totals *totals) {
    const char *text = json_text(json_get(message.object, "content"));
    if (text) {
        return counted_text(s, text, totals);
    }
    json *parts = json_array(s);
    string_list texts = {0};
    FOR_EACH(given, container_field(s, message, "content", JSON_ARRAY, MOST_PARTS)) {
        const json *part = read_part(s, item_fields(s, message, "content", given_at), totals);
        json_push(s, parts, part);
        if (json_get(part, "text")) {
            PUSH(s, &texts, json_get(part, "text")->text);
        }
    }
    return texts.count == parts->count ? json_string(s, joined(s, &texts, "\n")) : parts;
}

static json *read_reasoning(scope *s, struct fields message, struct totals *totals) {
    // The later two are the names at vLLM, OpenRouter and Ollama.
    static const char *const KEYS[] = {"reasoning_content", "reasoning", "thinking"};
    for (size_t n = 0; n < COUNT_OF(KEYS); n++) {
        if (has_content(json_get(message.object, KEYS[n]))) {
            return counted_text(s, text_field(s, message, KEYS[n]), totals);
        }
    }
    return NULL;
}

static json *read_message(scope *s, struct fields message, struct totals *totals) {
    FOR_EACH(value, message.object) {
        const char *key = json_key(message.object, value_at);
        // Clients send back every key of a reply, most of them empty.
        if (!is_read(key) && !is_label(key) && has_content(value)) {
            refuse_field(s, message, NULL, "edgekit does not support %s in a message",
                         shortened(s, key, 80));
        }
    }
    require_field(s, message, "role");
    const char *role =
        CHOICE_FIELD(s, message, "role", "system", "developer", "user", "assistant", "tool");
    if (!equal(role, "assistant")) {
        require_field(s, message, "content");
    }
    return JSON_OBJECT_OF(s, {"role", json_string(s, equal(role, "developer") ? "system" : role)},
                          {"content", read_content(s, message, totals)},
                          {"reasoning_content", read_reasoning(s, message, totals)},
                          {"name", typed_field(s, message, "name", JSON_STRING)},
                          {"tool_call_id", typed_field(s, message, "tool_call_id", JSON_STRING)},
                          {"tool_calls", typed_field(s, message, "tool_calls", JSON_ARRAY)});
}

const json *read_openai_messages(scope *s, struct fields request) {
    require_field(s, request, "messages");
    json *messages = json_array(s);
    struct totals totals = {0};
    FOR_EACH(given, container_field(s, request, "messages", JSON_ARRAY, MOST_MESSAGES)) {
        struct fields message = item_fields(s, request, "messages", given_at);
        json_push(s, messages, read_message(s, message, &totals));
    }
    if (!messages->count) {
        refuse_field(s, request, "messages", "Input should have at least 1 item");
    }
    if (totals.characters > MOST_CHARACTERS || totals.pictures > MOST_PICTURES) {
        refuse_field(s, request, NULL, "It may have %s characters and %d pictures",
                     with_commas(s, MOST_CHARACTERS), MOST_PICTURES);
    }
    return messages;
}
