#include "reader.h"

#include "platform/platform.h"
#include "shape.h"
#include "spelling.h"
#include "stops.h"
#include "text/questions.h"
#include "text/scanning.h"
#include "text/tools/call_reader.h"

// How a token is spelled can depend on a few tokens before it.
enum { LEADING_TOKENS = 8 };
// Mistral's templates take only an id of nine letters or digits.
enum { CALL_ID_LETTERS = 9 };

struct reader {
    struct arena *arena;
    // NULL if the reply is free, and then the detokenizer spells it.
    const struct shape *shape;
    struct detokenizer detokenizer;
    // By its id, what a special token adds to a free reply: its spelling in a tag, or else nothing.
    struct table special_texts;
    struct split_character split_character;
    bool has_begun;
    struct stop_finder stops;
    // All that has come before a stop string.
    builder text;
    struct reply_parts parts;
};

// The text of a reply leaves out special tokens, which the tags of reasoning may be.
static struct table special_texts_of(scope *s, const struct tokenizer *tokenizer,
                                     const struct reasoning_tags *tags) {
    const char *markup = tags ? format(s, "%s%s", tags->open, tags->close) : "";
    struct table texts = {0};
    for (size_t n = 0; n < tokenizer->added_tokens.count; n++) {
        const struct added_token *token = &tokenizer->added_tokens.items[n];
        if (token->is_special) {
            const char *text = strstr(markup, token->spelling) ? token->spelling : "";
            table_set(s, &texts, format(s, "%d", token->id), (void *)text);
        }
    }
    return texts;
}

// Returns NULL unless the token is special.
static const char *special_text(scope *s, const struct reader *reader, int32_t token) {
    return table_get(&reader->special_texts, format(s, "%d", token));
}

// Returns the text of a prompt's last tokens, without the spaces at its end.
static const char *end_of_prompt(scope *s, const struct reader *reader, id_list lead) {
    id_list each[LEADING_TOKENS] = {0};
    for (size_t n = 0; n < lead.count; n++) {
        PUSH(s, &each[n], lead.items[n]);
    }
    string_list texts = detokenize_each(s, each, lead.count);
    for (size_t n = 0; n < lead.count; n++) {
        const char *special = special_text(s, reader, lead.items[n]);
        texts.items[n] = special ? special : texts.items[n];
    }
    const char *text = joined(s, &texts, "");
    return first_bytes(s, text, before_spaces(text, strlen(text)));
}

// A constrained answer ends where its grammar does, so the text that ends a turn is no stop there.
static string_list stops_of(scope *s, const struct language *language,
                            const struct request *request, const struct prompt *prompt) {
    string_list stops = {0};
    PUSH_ALL(s, &stops, request->stops.items, request->stops.count);
    if (prompt->is_chat && language->end_of_turn && !has_constraint(request) &&
        !request->ignores_eos) {
        PUSH(s, &stops, language->end_of_turn);
    }
    return stops;
}

struct reader *new_reader(scope *s, struct language *language, const struct request *request,
                          const struct prompt *prompt) {
    load_language(s, language);
    struct reader *reader = NEW(s, struct reader);
    reader->arena = reader->text.arena = s->arena;
    const struct reasoning_tags *tags = prompt->is_chat ? language->reasoning_tags : NULL;
    reader->special_texts = special_texts_of(s, language->tokenizer, tags);
    string_list stops = stops_of(s, language, request, prompt);
    reader->stops = new_stop_finder(s, &stops, language->tokenizer);

    size_t count = MIN(prompt->ids.count, LEADING_TOKENS);
    id_list lead = {.items = prompt->ids.items + prompt->ids.count - count, .count = count};
    const char *prompt_end = tags ? end_of_prompt(s, reader, lead) : "";
    bool is_open = tags && ends_with(prompt_end, tags->open);
    reader->parts =
        (struct reply_parts){tags, .has_gap = true, .stage = is_open ? IN_REASONING : AT_START};
    if (has_constraint(request) || request->tools.count) {
        bool has_reasoned = tags && ends_with(prompt_end, tags->close);
        reader->shape = shape_of(s, language, request, reader->parts, has_reasoned);
        reader->parts = reader->shape->parts;
    } else {
        reader->detokenizer = new_detokenizer(s, prompt->continues ? lead : (id_list){0});
    }
    return reader;
}

struct constraint *constraint_of(const struct reader *reader) {
    return reader->shape ? reader->shape->constraint : NULL;
}

bool has_stopped(const struct reader *reader) {
    return reader->stops.has_stopped;
}

static const char *free_piece(scope *s, struct reader *reader, int32_t token) {
    const char *special = special_text(s, reader, token);
    return special ? special : decoded_piece(s, &reader->detokenizer, token);
}

static const char *constrained_piece(scope *s, struct reader *reader, int32_t token) {
    const struct shape *shape = reader->shape;
    // Free text loses the space that starts it, if the tokenizer's own decoder drops that.
    const char *decoded = reader->has_begun || shape->answer ? NULL : detokenize(s, &token, 1);
    if (!reader->has_begun && shape->reasoning_token >= 0 && shape->reasoning_token != token) {
        reader->parts.tags = NULL;
    }
    reader->has_begun = true;
    const char *piece =
        exact_piece(s, &reader->split_character, bytes_of_token(shape->vocabulary, token));
    return *piece == ' ' && equal(piece + 1, decoded) ? piece + 1 : piece;
}

// Returns what a part of the text has after the byte `known`.
static const char *text_of(scope *s, const builder *text, struct stretch part, size_t known) {
    size_t start = MAX(part.start, known);
    return start < part.end ? first_bytes(s, text->items + start, part.end - start) : "";
}

// Returns what is safe to show now, and was not before.
static struct piece piece_since(scope *s, const builder *text, const struct reply_parts *now,
                                const struct reply_parts *before) {
    return (struct piece){text_of(s, text, now->reasoning, before->reasoning.end),
                          text_of(s, text, now->answer, before->answer.end)};
}

struct piece read_token(scope *s, struct reader *reader, int32_t token) {
    need_text(s);
    const char *piece =
        reader->shape ? constrained_piece(s, reader, token) : free_piece(s, reader, token);
    append(s, &reader->text, text_before_stop(s, &reader->stops, piece, token));
    struct reply_parts before = reader->parts;
    split_reply(&reader->parts, &reader->text);
    return piece_since(s, &reader->text, &reader->parts, &before);
}

static const char *new_call_id(scope *s) {
    char *id = NEW_ARRAY(s, char, CALL_ID_LETTERS + 1);
    uint64_t bits = random_bits();
    for (size_t n = 0; n < CALL_ID_LETTERS; n++, bits /= strlen(LETTERS)) {
        id[n] = LETTERS[bits % strlen(LETTERS)];
    }
    return id;
}

// Makes the last check of a constrained reply that has ended, and says how it ends.
static struct ending checked_ending(scope *s, const struct reader *reader, const builder *text,
                                    const struct reply_parts *parts) {
    const struct shape *shape = reader->shape;
    struct ending ending = {FINISH_STOP, .fault = ""};
    if (parts->stage == IN_CALLS || shape->needs_call) {
        const char *calls = text_of(s, text, parts->calls, 0);
        ending.fault = read_calls(s, &shape->toolbox, calls, &ending.calls);
        ending.reason = FINISH_TOOL_CALLS;
    } else if (shape->answer && shape->answer->depends_on_tokens) {
        ending.reason = has_stopped(reader) ? FINISH_LENGTH : FINISH_STOP;
    } else if (shape->answer) {
        ending.fault = fault_of_answer(s, shape->answer, text_of(s, text, parts->answer, 0));
    }
    if (*ending.fault) {
        // A reply that a stop string has cut short is only incomplete, so it names no fault.
        return (struct ending){FINISH_LENGTH, .fault = has_stopped(reader) ? "" : ending.fault};
    }
    return ending;
}

// Returns a copy of the calls in the arena of `s`, in which each has an id.
static call_list identified(scope *s, const call_list *calls) {
    call_list kept = {0};
    for (size_t n = 0; n < calls->count; n++) {
        const struct tool_call *call = &calls->items[n];
        PUSH(s, &kept,
             (struct tool_call){new_call_id(s), call->name, json_deep_copy(s, call->arguments)});
    }
    return kept;
}

// Only a free reply changes the reader here, and it asks nothing after that.
struct ending read_ending(scope *s, struct reader *reader, enum finish reason) {
    need_text(s);
    builder text = {0};
    append(s, &text, built(&reader->text));
    if (!reader->shape) {
        const char *rest = decoded_rest(s, &reader->detokenizer);
        append(s, &text, text_before_stop(s, &reader->stops, rest, -1));
    }
    append(s, &text, held_for_stops(s, &reader->stops));
    struct reply_parts parts = reader->parts;
    split_ended_reply(&parts, &text);

    struct ending ending = {has_stopped(reader) ? FINISH_STOP : reason, .fault = ""};
    if (reader->shape && ending.reason == FINISH_STOP) {
        ending = checked_ending(s, reader, &text, &parts);
    }
    scope *lasting = IN_ARENA(s, reader->arena);
    ending.last = piece_since(lasting, &text, &parts, &reader->parts);
    ending.whole = piece_since(lasting, &text, &parts, &(struct reply_parts){0});
    ending.calls = identified(lasting, &ending.calls);
    ending.fault = copied(lasting, ending.fault);
    return ending;
}
