#include "language.h"

#include "prompts/chat.h"
#include "prompts/pictured.h"

// These are the tags of most families, of Gemma 4, and of Ministral.
static const struct reasoning_tags KNOWN_TAGS[] = {
    {"<think>", "</think>"},
    {"<|channel>thought", "<channel|>"},
    {"[THINK]", "[/THINK]"},
};

static const struct reasoning_tags *reasoning_tags_in(const char *template) {
    for (size_t n = 0; n < COUNT_OF(KNOWN_TAGS); n++) {
        if (strstr(template, KNOWN_TAGS[n].close)) {
            return &KNOWN_TAGS[n];
        }
    }
    return NULL;
}

static id_list stop_ids_of(scope *s, const json *record, const struct chat *chat) {
    id_list ids = {0};
    bool has_end = !chat || chat->end_token < 0;
    FOR_EACH(item, json_get(record, "stop_ids")) {
        int64_t id = 0;
        if (!json_whole(item, 0, INT32_MAX, &id)) {
            fail(s, EDGEKIT_BAD_BUNDLE, "The manifest's stop_ids are not all token ids.");
        }
        has_end = has_end || id == chat->end_token;
        PUSH(s, &ids, (int32_t)id);
    }
    if (!has_end) {
        PUSH(s, &ids, chat->end_token);
    }
    return ids;
}

const struct chat_template *template_of(scope *s, struct language *language) {
    if (!language->template) {
        clear_arena(&language->template_arena); // This holds what was made before the last wait.
        language->template =
            read_chat_template(IN_ARENA(s, &language->template_arena), language->record);
    }
    return language->template;
}

void load_language(scope *s, struct language *language) {
    if (language->is_loaded) {
        return;
    }
    const struct chat_template *template = template_of(s, language);
    clear_arena(&language->arena);
    scope *lasting = IN_ARENA(s, &language->arena);
    struct tokenizer *tokenizer = read_tokenizer(lasting);
    struct chat *chat =
        template ? read_chat(lasting, template, tokenizer, picture_markup(s, language)) : NULL;
    language->stop_ids = stop_ids_of(lasting, language->record, chat);
    language->controls = chat ? chat->controls : new_control_tokens(lasting, tokenizer, "");
    language->tokenizer = tokenizer;
    language->chat = chat;
    language->end_of_turn = chat ? chat->end_text : NULL;
    language->reasoning_tags = chat ? reasoning_tags_in(chat->template->source) : NULL;
    language->is_loaded = true;
}

void clear_language(struct language *language) {
    clear_arena(&language->vocabulary_arena);
    clear_arena(&language->arena);
    clear_arena(&language->template_arena);
}
