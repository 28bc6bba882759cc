// The reply reader. An input is a line of JSON, and then a reply with one byte for each token.
//
// The JSON has a manifest's "text", a "request", the "prompt" as token ids, and the reasoning
// "tags".
#include "harness.h"

#include "text/questions.h"
#include "text/replies/reader.h"

struct streamed {
    builder reasoning, text;
    id_list tokens;
};

static bool is_sound(scope *s, const char *text) {
    text = replaced(s, text, NUL_CHARACTER, "0");
    while (*text && character_bytes(text, strlen(text))) {
        next_character(&text);
    }
    return !*text;
}

static void add_piece(scope *s, struct streamed *to, struct piece piece) {
    EXPECT(is_sound(s, piece.reasoning) && is_sound(s, piece.text));
    append(s, &to->reasoning, piece.reasoning);
    append(s, &to->text, piece.text);
}

static void read_tokens(scope *s, struct reader *reader, const uint8_t *at, const uint8_t *end,
                        struct streamed *streamed) {
    static struct arena scratch;
    struct constraint *constraint = constraint_of(reader);
    for (; at < end && *at != STOP_TOKEN && !has_stopped(reader); at++) {
        scope *phase = IN_ARENA(s, &scratch);
        if (constraint) {
            constraint_prepare(phase, constraint);
            constraint_refuses(phase, constraint, *at);
            constraint_advance(phase, constraint, *at);
        }
        add_piece(s, streamed, read_token(phase, reader, *at));
        PUSH(s, &streamed->tokens, *at);
        clear_arena(&scratch);
        forget_answers(s->questions);
    }
}

// A free reply without reasoning is the tokenizer's own text, up to the first stop string. A stop
// string that spells a special token is left out of this.
static void compare_with_tokenizer(scope *s, const struct streamed *streamed,
                                   const string_list *stops) {
    const char *whole = detokenize(s, streamed->tokens.items, streamed->tokens.count);
    size_t length = strlen(whole);
    for (size_t n = 0; n < stops->count; n++) {
        const char *found = strstr(whole, stops->items[n]);
        length = found ? MIN(length, (size_t)(found - whole)) : length;
    }
    if (!strstr(whole, REPLACEMENT_CHARACTER) && !strchr(joined(s, stops, ""), '<')) {
        EXPECT(equal(built(&streamed->text), first_bytes(s, whole, length)));
    }
}

static struct language *language_of(scope *s, const json *setting) {
    struct language *language = mock_language(s, json_get(setting, "text"));
    const json *given = json_get(setting, "tags");
    struct reasoning_tags *tags = NEW(s, struct reasoning_tags);
    *tags = (struct reasoning_tags){json_text(json_at(given, 0)), json_text(json_at(given, 1))};
    language->reasoning_tags =
        tags->open && tags->close && *tags->open && *tags->close ? tags : NULL;
    return language;
}

void fuzz(scope *s, const uint8_t *data, size_t size) {
    const uint8_t *line_end = memchr(data, '\n', size);
    if (!line_end) {
        return;
    }
    const json *setting = json_read(s, (const char *)data, (size_t)(line_end - data),
                                    (struct json_rules){.name = "The setting"});
    if (!json_is(json_get(setting, "request"), JSON_OBJECT)) {
        return;
    }
    struct language *language = language_of(s, setting);
    struct request request = read_request(s, json_get(setting, "request"), language);
    struct prompt prompt = prompt_of_ids(s, language, json_get(setting, "prompt"), 1);
    prompt.is_chat = true;
    prompt.continues = request.continues;

    struct reader *reader = new_reader(s, language, &request, &prompt);
    struct streamed streamed = {0};
    read_tokens(s, reader, line_end + 1, data + size, &streamed);
    struct ending ending = read_ending(s, reader, size % 8 ? FINISH_STOP : FINISH_LENGTH);
    add_piece(s, &streamed, ending.last);

    EXPECT(equal(built(&streamed.text), ending.whole.text));
    EXPECT(equal(built(&streamed.reasoning), ending.whole.reasoning));
    EXPECT((ending.reason == FINISH_TOOL_CALLS) == (ending.calls.count > 0));
    EXPECT(!*ending.fault || ending.reason == FINISH_LENGTH);
    for (size_t n = 0; n < ending.calls.count; n++) {
        EXPECT(tool_named(&request.tools, ending.calls.items[n].name));
        EXPECT(json_is(ending.calls.items[n].arguments, JSON_OBJECT));
        EXPECT(is_sound(s, json_write(s, ending.calls.items[n].arguments)));
    }
    if (!constraint_of(reader) && !language->reasoning_tags && !prompt.continues) {
        compare_with_tokenizer(s, &streamed, &request.stops);
    }
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// Most changes to the JSON only get it refused, so three in four go to the reply.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    const uint8_t *line_end = memchr(data, '\n', size);
    size_t kept = line_end && seed % 4 ? (size_t)(line_end + 1 - data) : 0;
    return kept < room ? kept + LLVMFuzzerMutate(data + kept, size - kept, room - kept) : size;
}
