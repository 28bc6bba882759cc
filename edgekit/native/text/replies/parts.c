#include "parts.h"

#include "base/text.h"

// Moves on to where a tag begins, or may yet, and lets a part end before the spaces there. Says
// whether the whole tag has come.
static bool read_up_to(struct reply_parts *parts, struct stretch *part, const char *text,
                       const char *tag) {
    const char *rest = text + parts->decided;
    const char *found = strstr(rest, tag);
    size_t count = found ? (size_t)(found - rest) : 0;
    while (!found && (rest[count] != *tag || !starts_with(tag, rest + count)) && rest[count]) {
        count++;
    }
    size_t kept = before_spaces(rest, count);
    part->end = kept ? parts->decided + kept : part->end;
    parts->decided += count;
    return found;
}

static void begin_answer(struct reply_parts *parts, size_t start) {
    parts->stage = IN_ANSWER;
    parts->decided = start;
    parts->answer = (struct stretch){start, start};
}

static void pass_spaces(struct reply_parts *parts, const char *text) {
    parts->decided = (size_t)(after_spaces(text + parts->decided) - text);
}

static void read_start(struct reply_parts *parts, const char *text) {
    pass_spaces(parts, text);
    const char *rest = text + parts->decided;
    if (parts->tags && starts_with(rest, parts->tags->open)) {
        parts->stage = IN_REASONING;
        parts->decided += strlen(parts->tags->open);
    } else if (!parts->tags || !starts_with(parts->tags->open, rest)) {
        begin_answer(parts, 0);
    }
}

static void read_reasoning(struct reply_parts *parts, const char *text) {
    if (parts->reasoning.start == parts->reasoning.end) {
        pass_spaces(parts, text);
        parts->reasoning = (struct stretch){parts->decided, parts->decided};
    }
    if (read_up_to(parts, &parts->reasoning, text, parts->tags->close)) {
        parts->stage = AFTER_REASONING;
        parts->decided += strlen(parts->tags->close);
    }
}

static void read_gap(struct reply_parts *parts, const char *text) {
    parts->decided += parts->has_gap ? strspn(text + parts->decided, "\n") : 0;
    if (text[parts->decided]) {
        begin_answer(parts, parts->decided);
    }
}

// Without a tag, an answer is shown once it has parted from every head of a call.
static bool read_up_to_head(struct reply_parts *parts, const char *text, size_t length) {
    const char *answer = text + parts->answer.start;
    bool may_be_calls = false;
    for (size_t n = 0; n < parts->call_heads.count && parts->answer.start == parts->answer.end;
         n++) {
        if (starts_with(answer, parts->call_heads.items[n])) {
            return true;
        }
        may_be_calls = may_be_calls || starts_with(parts->call_heads.items[n], answer);
    }
    if (!may_be_calls) {
        parts->decided = parts->answer.end = length;
    }
    return false;
}

static void read_answer(struct reply_parts *parts, const char *text, size_t length) {
    if (parts->call_tag ? read_up_to(parts, &parts->answer, text, parts->call_tag)
                        : read_up_to_head(parts, text, length)) {
        parts->stage = IN_CALLS;
        parts->calls.start = parts->decided;
    }
}

void split_reply(struct reply_parts *parts, const builder *text) {
    if (parts->stage == AT_START) {
        read_start(parts, built(text));
    }
    if (parts->stage == IN_REASONING) {
        read_reasoning(parts, built(text));
    }
    if (parts->stage == AFTER_REASONING) {
        read_gap(parts, built(text));
    }
    if (parts->stage == IN_ANSWER) {
        read_answer(parts, built(text), text->count);
    }
    if (parts->stage == IN_CALLS) {
        parts->calls.end = text->count;
    }
}

void split_ended_reply(struct reply_parts *parts, const builder *text) {
    split_reply(parts, text);
    if (parts->stage == AT_START) {
        begin_answer(parts, 0);
        split_reply(parts, text);
    }
    if (parts->stage == IN_REASONING && parts->decided < text->count) {
        parts->reasoning.end = before_spaces(built(text), text->count);
    }
    if (parts->stage == IN_ANSWER) {
        parts->answer.end = text->count;
    }
}
