#include "chat.h"
#include "encoding.h"
#include "messages.h"
#include "pictured.h"
#include "text/questions.h"

void refuse_length(scope *s, size_t tokens, size_t context, bool is_partial) {
    const char *message =
        format(s,
               "The input has %s%zu tokens, which leaves no room in a context of %zu. Shorten it, "
               "load the bundle with a larger `context=`, or let `kv_budget=` evict.",
               is_partial ? "at least " : "", tokens, context);
    const json *details = JSON_OBJECT_OF(s, {"tokens", json_integer(s, (int64_t)tokens)},
                                         {"context", json_integer(s, (int64_t)context)},
                                         {"is_partial", json_bool(s, is_partial)});
    fail_with(s, (struct fault){EDGEKIT_CONTEXT_FULL, message, details});
}

static _Noreturn void refuse_token(scope *s, const struct language *language, const char *id) {
    refuse(s, "Token id %s is outside the vocabulary of %u.", shortened(s, id, 80),
           language->vocab_size);
}

struct prompt checked_prompt(scope *s, const struct language *language, struct prompt prompt,
                             size_t room) {
    if (!prompt.ids.count) {
        refuse(s, "The prompt is empty.");
    }
    for (size_t n = 0; n < prompt.ids.count; n++) {
        if ((uint32_t)prompt.ids.items[n] >= language->vocab_size) {
            refuse_token(s, language, format(s, "%d", prompt.ids.items[n]));
        }
    }
    if (prompt.ids.count + room > language->context) {
        refuse_length(s, prompt.ids.count, language->context, false);
    }
    RESERVE(s, &prompt.keys, prompt.ids.count - prompt.keys.count);
    for (; prompt.keys.count < prompt.ids.count; prompt.keys.count++) {
        prompt.keys.items[prompt.keys.count] = prompt.ids.items[prompt.keys.count];
    }
    return prompt;
}

id_list checked_ids(scope *s, const struct language *language, const json *given) {
    bool are_integers = json_is(given, JSON_ARRAY);
    FOR_EACH(item, given) {
        are_integers =
            are_integers && item->kind == JSON_NUMBER && !item->text[strcspn(item->text, ".eE")];
    }
    if (!are_integers) {
        refuse(s, "A prompt is a string, a list of messages or a flat list of token ids.");
    }
    id_list ids = {0};
    RESERVE(s, &ids, given->count);
    FOR_EACH(item, given) {
        int64_t id = 0;
        if (!json_whole(item, 0, (int64_t)MIN(language->vocab_size, INT32_MAX) - 1, &id)) {
            refuse_token(s, language, item->text);
        }
        PUSH(s, &ids, (int32_t)id);
    }
    return ids;
}

struct prompt prompt_of_ids(scope *s, const struct language *language, const json *ids,
                            size_t room) {
    return checked_prompt(s, language, (struct prompt){.ids = checked_ids(s, language, ids)}, room);
}

id_list plain_ids(scope *s, struct language *language, const char *text, bool adds_start,
                  size_t context) {
    load_language(s, language);
    id_list ids = adds_start ? start_ids(s) : (id_list){0};
    struct prompt_text escaped = {without_controls(s, language->controls, text, NULL), true};
    id_list own = encode_prompt(s, language->controls, escaped, context);
    PUSH_ALL(s, &ids, own.items, own.count);
    return ids;
}

struct prompt prompt_of_text(scope *s, struct language *language, const char *text, bool is_raw) {
    need_text(s);
    load_language(s, language);
    struct prompt prompt = {.text = text, .continues = true};
    if (is_raw) {
        check_text_length(s, text, language->context);
        prompt.ids = tokenize(s, text, true);
    } else {
        prompt.ids = plain_ids(s, language, text, true, language->context);
    }
    return checked_prompt(s, language, prompt, 1);
}

struct prompt prompt_of_messages(scope *s, const struct language *language,
                                 const struct request *request, const json *messages) {
    need_text(s);
    struct prompt prompt = {0};
    if (takes_pictures(language)) {
        prompt = pictured_prompt(s, language, request, messages);
    } else {
        struct prompt_text text = chat_text(s, language, messages, request);
        prompt.ids = encode_prompt(s, language->controls, text, language->context);
        prompt.text = as_written(s, language->controls, text);
    }
    prompt.is_chat = true;
    prompt.continues = request->continues;
    return checked_prompt(s, language, prompt, 1);
}

static const json *given_messages(scope *s, const struct language *language,
                                  const struct request *request) {
    const json *prompt = request->prompt;
    if (json_is(prompt, JSON_ARRAY)) {
        return json_is(json_at(prompt, 0), JSON_OBJECT) ? prompt : NULL;
    }
    if (!json_text(prompt) || request->is_raw || !has_chat_template(language->record)) {
        return NULL;
    }
    json *messages = json_array(s);
    json_push(s, messages,
              JSON_OBJECT_OF(s, {"role", json_string(s, "user")}, {"content", prompt}));
    return messages;
}

const json *messages_of(scope *s, struct language *language, const struct request *request) {
    const json *messages = given_messages(s, language, request);
    bool is_pictured = takes_pictures(language);
    if ((request->picture_count || request->tiles) && !(messages && is_pictured)) {
        refuse(s, is_pictured ? "Pictures go with a message, not with raw text or token ids."
                              : "This model takes no pictures.");
    }
    if (!messages) {
        if (json_count(request->template_variables) || request->tools.count || request->continues) {
            refuse(s, "Template variables, tools and continuing go with messages, and need a chat "
                      "template.");
        }
        return NULL;
    }
    if (!has_chat_template(language->record)) {
        refuse(s, "This model has no chat template. Give it plain text instead.");
    }
    need_text(s);
    load_language(s, language);
    messages = checked_messages(s, messages, is_pictured);
    return is_pictured ? with_picture_parts(s, messages, request->picture_count) : messages;
}

struct prompt prompt_of(scope *s, struct language *language, const struct request *request) {
    const json *messages = messages_of(s, language, request);
    const char *text = json_text(request->prompt);
    struct prompt prompt = messages ? prompt_of_messages(s, language, request, messages)
                           : text   ? prompt_of_text(s, language, text, request->is_raw)
                                    : prompt_of_ids(s, language, request->prompt, 1);
    if (text && !messages && !request->is_raw) {
        prompt.warning = "This model has no chat template, so it continues the text.";
    }
    add_tiles(s, language, &prompt);
    if (request->reuse == REUSE_MESSAGES) {
        prompt.messages = digests_of(s, request, messages, prompt.ids);
    }
    return prompt;
}

string_list template_variables_of(scope *s, struct language *language) {
    load_language(s, language);
    return language->chat ? language->chat->template->variables : (string_list){0};
}
