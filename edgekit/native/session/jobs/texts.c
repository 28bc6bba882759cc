#include "texts.h"

#include "replies.h"
#include "text/fields.h"
#include "text/prompts/chat.h"
#include "text/prompts/encoding.h"
#include "text/prompts/messages.h"
#include "text/prompts/pictured.h"

// The library takes up to a kilobyte of memory for each character.
enum { MOST_TOKENIZED_CHARACTERS = 1 << 22 };

static struct language *language_of(const job *job) {
    return &job->model->shared->language;
}

static const json *needed_field(scope *s, struct fields in, const char *key, enum json_kind kind) {
    require_field(s, in, key);
    return typed_field(s, in, key, kind);
}

static const json *array_of_ids(scope *s, id_list ids) {
    return json_of_ids(s, ids.items, ids.count);
}

const json *tokenize_result(scope *s, job *job) {
    struct fields in = {job->request, NULL};
    const char *text = needed_field(s, in, "text", JSON_STRING)->text;
    if (character_count(text) > MOST_TOKENIZED_CHARACTERS) {
        refuse(s, "The text is over the limit of %s characters.",
               with_commas(s, MOST_TOKENIZED_CHARACTERS));
    }
    bool adds_special = flag_field(s, in, "adds_special", false);
    id_list ids = flag_field(s, in, "is_plain", false)
                      ? plain_ids(s, language_of(job), text, adds_special, INT32_MAX)
                      : tokenize(s, text, adds_special);
    return JSON_OBJECT_OF(s, {"ids", array_of_ids(s, ids)});
}

const json *detokenize_result(scope *s, job *job) {
    struct fields in = {job->request, NULL};
    id_list ids = checked_ids(s, language_of(job), needed_field(s, in, "ids", JSON_ARRAY));
    return JSON_OBJECT_OF(s, {"text", json_string(s, detokenize(s, ids.items, ids.count))});
}

static const json *described_tokens(scope *s, const struct language *language) {
    json *tokens = json_array(s);
    for (size_t n = 0; n < language->tokenizer->added_tokens.count; n++) {
        const struct added_token *token = &language->tokenizer->added_tokens.items[n];
        json_push(s, tokens,
                  JSON_OBJECT_OF(s, {"id", json_integer(s, token->id)},
                                 {"spelling", json_string(s, token->spelling)},
                                 {"is_special", json_bool(s, token->is_special)}));
    }
    return tokens;
}

static const json *described_chat(scope *s, const struct language *language) {
    const struct chat *chat = language->chat;
    const struct reasoning_tags *tags = language->reasoning_tags;
    const json *tags_shown = tags ? JSON_OBJECT_OF(s, {"open", json_string(s, tags->open)},
                                                   {"close", json_string(s, tags->close)})
                                  : json_null(s);
    return JSON_OBJECT_OF(
        s, {"template_variables", json_of_strings(s, &chat->template->variables)},
        {"takes_turns", json_bool(s, chat->takes_turns)},
        {"takes_system", json_bool(s, chat->takes_system)},
        {"end_token", chat->end_token < 0 ? json_null(s) : json_integer(s, chat->end_token)},
        {"end_text", json_string(s, chat->end_text)}, {"reasoning_tags", tags_shown});
}

const json *describe_result(scope *s, job *job) {
    struct language *language = language_of(job);
    load_language(s, language);
    return JSON_OBJECT_OF(s, {"stop_ids", array_of_ids(s, language->stop_ids)},
                          {"added_tokens", described_tokens(s, language)},
                          {"takes_pictures", json_bool(s, takes_pictures(language))},
                          {"chat", language->chat ? described_chat(s, language) : json_null(s)});
}

static const json *tokenized(scope *s, const char *text, id_list ids) {
    return JSON_OBJECT_OF(s, {"text", json_string(s, text)}, {"ids", array_of_ids(s, ids)});
}

static void write_tiles(scope *s, job *job, const struct prompt *prompt) {
    const json *tiling = json_get(language_of(job)->record, "tiling");
    for (size_t n = 0; n < prompt->tiles.count; n++) {
        size_t count = 0;
        const float *floats = tile_floats(s, tiling, &prompt->tiles.items[n], &count);
        if (count * prompt->tiles.count > job->work.output_count) {
            refuse(s, "The output needs room for %zu floats.", count * prompt->tiles.count);
        }
        copy_bytes(job->work.output + n * count, floats, count * sizeof *floats);
    }
}

const json *prompt_result(scope *s, job *job) {
    struct prompt prompt = prompt_of(s, language_of(job), request_of_job(s, job, job->request));
    if (job->work.output) {
        write_tiles(s, job, &prompt);
    }
    return tokenized(s, prompt.text, prompt.ids);
}

const json *prompt_pieces_result(scope *s, job *job) {
    struct fields in = {job->request, NULL};
    struct language *language = language_of(job);
    struct request request = {.prompt = needed_field(s, in, "messages", JSON_ARRAY)};
    const char *separator = needed_field(s, in, "separator", JSON_STRING)->text;
    const json *messages = messages_of(s, language, &request);
    if (!messages || !*separator) {
        refuse(s, "A prompt in pieces needs messages, and a separator that is not empty.");
    }
    struct prompt_text whole = chat_text(s, language, messages, &request);
    string_list texts = split_at(s, whole.text, separator);
    json *pieces = json_array(s);
    for (size_t n = 0; n < texts.count; n++) {
        struct prompt_text piece = {texts.items[n], whole.is_escaped};
        id_list ids = encode_prompt(s, language->controls, piece, language->context);
        json_push(s, pieces, tokenized(s, as_written(s, language->controls, piece), ids));
    }
    return JSON_OBJECT_OF(s, {"pieces", pieces});
}

const json *render_result(scope *s, job *job) {
    struct fields in = {job->request, NULL};
    const struct chat_template *template = template_of(s, language_of(job));
    if (!template) {
        refuse(s, "This model has no chat template.");
    }
    struct conversation conversation = {
        needed_field(s, in, "messages", JSON_ARRAY),
        typed_field(s, in, "tools", JSON_ARRAY),
        typed_field(s, in, "template_variables", JSON_OBJECT),
        flag_field(s, in, "opens_reply", true),
        text_field(s, in, "time"),
    };
    if (flag_field(s, in, "checks", false)) {
        conversation.messages = checked_messages(s, conversation.messages, false);
    }
    check_template_variables(s, template, conversation.variables);
    const char *text = render_later(s, template, conversation);
    settle(s);
    return JSON_OBJECT_OF(s, {"text", json_string(s, text)});
}
