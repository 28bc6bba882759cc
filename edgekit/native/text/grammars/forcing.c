#include "forcing.h"

#include "text/questions.h"

struct tokenizing {
    const struct vocabulary *vocabulary;
    struct token_bytes text;
    id_list tokens;
};

// Adds the last of `ids`, if they are plain and spell exactly the text. They may not: a tokenizer
// finds control tokens in a text, or normalises it.
static bool takes_spelling(scope *s, const struct vocabulary *vocabulary, id_list ids,
                           struct token_bytes text, id_list *tokens) {
    size_t first = ids.count;
    while (text.count) {
        if (!first || !is_plain_token(vocabulary, ids.items[first - 1])) {
            return false;
        }
        struct token_bytes last = vocabulary->bytes[ids.items[--first]];
        if (last.count > text.count ||
            memcmp(last.bytes, text.bytes + text.count - last.count, last.count) != 0) {
            return false;
        }
        text.count -= last.count;
    }
    PUSH_ALL(s, tokens, ids.items + first, ids.count - first);
    return true;
}

// Writes at most `room` of the longest tokens that spell a text, and returns the number of all.
static size_t longest_tokens(const struct vocabulary *vocabulary, struct token_bytes text,
                             int32_t *tokens, size_t room) {
    size_t count = 0;
    while (text.count) {
        const struct spelling *found = longest_spelling(&vocabulary->plain, text);
        if (found && count++ < room) {
            tokens[count - 1] = found->token;
        }
        text = after_bytes(text, found ? found->spelled.count : 1);
    }
    return count;
}

void add_longest_tokens(scope *s, const struct vocabulary *vocabulary, struct token_bytes text,
                        id_list *tokens) {
    RESERVE(s, tokens, text.count);
    tokens->count += longest_tokens(vocabulary, text, tokens->items + tokens->count, text.count);
}

// Adds the tokens of the whole characters that a text begins with, or else of the bytes before the
// first whole character. Returns the number of those bytes.
static size_t add_run(scope *s, const struct vocabulary *vocabulary, struct token_bytes text,
                      id_list *tokens) {
    bool is_text = character_bytes(text.bytes, text.count) > 0;
    builder string = {0};
    append(s, &string, vocabulary->lead);
    struct token_bytes run = {text.bytes, 0};
    while (run.count < text.count) {
        const uint8_t *next = text.bytes + run.count;
        size_t length = character_bytes(next, text.count - run.count);
        if ((length > 0) != is_text) {
            break;
        }
        append_bytes(s, &string, *next ? (const void *)next : NUL_CHARACTER,
                     *next ? length : strlen(NUL_CHARACTER));
        run.count += MAX(length, 1);
    }
    if (!is_text ||
        !takes_spelling(s, vocabulary, tokenize(s, built(&string), false), run, tokens)) {
        add_longest_tokens(s, vocabulary, run, tokens);
    }
    return run.count;
}

id_list plain_tokens(scope *s, const struct vocabulary *vocabulary, struct token_bytes text) {
    id_list tokens = {0};
    while (text.count) {
        text = after_bytes(text, add_run(s, vocabulary, text, &tokens));
    }
    return tokens;
}

static void follow_forced_text(scope *s, void *context) {
    struct tokenizing *work = context;
    struct token_bytes *first = work->vocabulary->forcing->first_text;
    if (!first) {
        work->tokens = plain_tokens(s, work->vocabulary, work->text);
    } else if (!first->bytes) {
        const char *copy = first_bytes(s, (const char *)work->text.bytes, work->text.count);
        *first = (struct token_bytes){(const uint8_t *)copy, work->text.count};
    }
}

// No fault may leave the library's frames. While the tokenizer's answer is open, the
// longest tokens stand in for its own.
size_t on_forced_text(const void *context, const uint8_t *bytes, size_t count, int32_t *tokens,
                      size_t room) {
    struct tokenizing work = {.vocabulary = context, .text = {bytes, count}};
    if (work.vocabulary->forcing->s) {
        attempt_all(work.vocabulary->forcing->s, follow_forced_text, &work);
    }
    if (!work.tokens.count) {
        return longest_tokens(work.vocabulary, work.text, tokens, room);
    }
    copy_bytes(tokens, work.tokens.items, MIN(work.tokens.count, room) * sizeof *tokens);
    return work.tokens.count;
}

static int32_t force(const struct vocabulary *vocabulary, struct forcing forcing,
                     llg_matcher *matcher, int32_t *tokens, size_t room) {
    *vocabulary->forcing = forcing;
    int32_t count = vocabulary->llg.matcher_compute_ff_tokens(matcher, tokens, room);
    *vocabulary->forcing = (struct forcing){0};
    return count;
}

int32_t forced_tokens(scope *s, const struct vocabulary *vocabulary, llg_matcher *matcher,
                      int32_t *tokens, size_t room) {
    int32_t count = force(vocabulary, (struct forcing){.s = s}, matcher, tokens, room);
    settle(s);
    return count;
}

// The C API has no call for forced bytes. But the library asks for their tokens, with the bytes of
// the last token before them if that is plain.
struct token_bytes forced_text(scope *s, const struct vocabulary *vocabulary, llg_matcher *matcher,
                               int32_t last_token) {
    struct token_bytes text = {0};
    force(vocabulary, (struct forcing){s, &text}, matcher, &(int32_t){0}, 0);
    size_t known = is_plain_token(vocabulary, last_token) ? vocabulary->bytes[last_token].count : 0;
    return text.count > known ? after_bytes(text, known) : string_as_bytes("");
}
