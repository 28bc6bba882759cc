#include "sizes.h"

#include "text/scanning.h"

enum { MOST_OPTIONAL = 1000 };

// A group is a choice between intersections of sequences. This is what has come of one so far.
struct open_group {
    struct size choice, intersection, sequence;
    bool has_sequence;
    // The latest piece, which a count may still change.
    struct size last;
    bool has_last, is_negated;
};

static void begin_group(scope *s, struct measure *measure) {
    PUSH(s, &measure->groups, (struct open_group){.choice = {__builtin_inf(), 1}});
}

static struct open_group *innermost(scope *s, struct measure *measure) {
    if (!measure->groups.count) {
        begin_group(s, measure);
    }
    return &measure->groups.items[measure->groups.count - 1];
}

static void end_piece(struct measure *measure, struct open_group *group) {
    struct size *sequence = &group->sequence;
    if (group->has_last && !group->is_negated) {
        sequence->characters += group->last.characters;
        sequence->optional =
            group->last.characters > 0 ? 0 : sequence->optional + group->last.optional;
        measure->most.characters = MAX(measure->most.characters, sequence->characters);
        measure->most.optional = MAX(measure->most.optional, sequence->optional);
    }
    group->is_negated &= !group->has_last;
    group->has_last = false;
}

static void end_sequence(struct measure *measure, struct open_group *group) {
    end_piece(measure, group);
    struct size size = group->sequence;
    if (!group->has_sequence || size.characters > group->intersection.characters) {
        group->intersection =
            (struct size){size.characters, size.characters > 0 ? 0 : size.optional};
    }
    group->sequence = (struct size){0};
    group->has_sequence = true;
    group->is_negated = false;
}

static struct size end_choice(struct measure *measure, struct open_group *group) {
    end_sequence(measure, group);
    group->has_sequence = false;
    group->choice.characters = MIN(group->choice.characters, group->intersection.characters);
    group->choice.optional = MAX(group->choice.optional, group->intersection.optional);
    return group->choice;
}

void measure_piece(scope *s, struct measure *measure, struct size size) {
    struct open_group *group = innermost(s, measure);
    end_piece(measure, group);
    group->last = size;
    group->has_last = true;
}

void measure_count(scope *s, struct measure *measure, double least) {
    struct size *last = &innermost(s, measure)->last;
    bool is_demanded = least > 0 && last->characters > 0; // Either may be infinite.
    *last = (struct size){is_demanded ? last->characters * least : 0, MAX(last->optional, 1)};
}

void measure_mark(scope *s, struct measure *measure, char mark) {
    struct open_group *group = innermost(s, measure);
    if (mark == '(') {
        begin_group(s, measure);
    } else if (mark == '|') {
        end_choice(measure, group);
    } else if (mark == '&') {
        end_sequence(measure, group);
    } else if (mark == '~') {
        end_piece(measure, group);
        group->is_negated = true;
    } else if (measure->groups.count > 1) {
        measure->groups.count--;
        measure_piece(s, measure, end_choice(measure, group));
    }
}

struct size end_measure(scope *s, struct measure *measure) {
    measure->groups.count = MIN(measure->groups.count, 1);
    struct size size = end_choice(measure, innermost(s, measure));
    measure->groups.count = 0;
    return size;
}

const char *fault_in_size(scope *s, struct size most) {
    if (most.characters > MOST_DEMANDED) {
        return format(s, "a part of it never ends, or needs more than %s characters",
                      with_commas(s, MOST_DEMANDED));
    }
    if (most.optional > MOST_OPTIONAL) {
        return format(s, "it has more than %s optional pieces in a row",
                      with_commas(s, MOST_OPTIONAL));
    }
    return "";
}

bool takes_count(const char **at, double *least) {
    if (is_one_of(**at, "*+?")) {
        *least = *(*at)++ == '+';
        return true;
    }
    const char *next = **at == '{' ? after_spaces(*at + 1) : "";
    if (!is_one_of(*next, DIGITS ",")) {
        return false;
    }
    *least = take_digits(&next);
    while (is_one_of(*(next = after_spaces(next)), DIGITS ",")) {
        next++;
    }
    *at = *next == '}' ? next + 1 : *at;
    return *next == '}';
}

// Takes what follows a backslash.
static const char *after_escape(const char *at) {
    if (is_one_of(*at, "pPxu") && at[1] == '{') {
        return after_characters(at + strcspn(at, "}"), 1);
    }
    return after_characters(at, *at == 'x' ? 3 : *at == 'u' ? 5 : *at == 'U' ? 9 : 1);
}

// Takes what follows a class's opening bracket.
static const char *after_class(const char *at) {
    at += *at == '^';
    at += *at == ']';
    while (*at && *at != ']') {
        const char *name = starts_with(at, "[:") ? at + 2 + (at[2] == '^') : "";
        size_t length = strspn(name, LOWER_CASE);
        bool is_named = length && starts_with(name + length, ":]");
        at = is_named ? name + length + 2 : after_characters(at, *at == '\\' ? 2 : 1);
    }
    return after_characters(at, 1);
}

// Takes what follows a group's opening bracket, and skips such as ?: or ?<name>.
static const char *after_group_kind(const char *at) {
    if (*at != '?') {
        return at;
    }
    const char *after_flags = at + 1 + strspn(at + 1, LETTERS "-");
    const char *look = at + 1 + (at[1] == '<');
    const char *name = at + 1 + (at[1] == 'P');
    const char *after_name = *name == '<' ? name + 1 + strspn(name + 1, LETTERS DIGITS "_") : "";
    return *after_flags == ':'      ? after_flags + 1
           : is_one_of(*look, "=!") ? look + 1
           : *after_name == '>'     ? after_name + 1
                                    : at;
}

// Returns the length of what comes next if that matches no character, as flags and anchors do.
static size_t empty_piece_bytes(const char *at) {
    if (starts_with(at, "(?")) {
        size_t length = 2 + strspn(at + 2, LETTERS "-");
        return at[length] == ')' ? length + 1 : 0;
    }
    return *at == '\\' && is_one_of(at[1], "AzZbB") ? 2 : is_one_of(*at, "^$");
}

struct regex_size size_of_regex(scope *s, const char *pattern) {
    struct measure measure = {0};
    for (const char *at = pattern; *at;) {
        double least = 0;
        if (takes_count(&at, &least)) {
            measure_count(s, &measure, least);
            at += *at == '?';
        } else if (empty_piece_bytes(at)) {
            at += empty_piece_bytes(at);
        } else if (is_one_of(*at, "()|")) {
            measure_mark(s, &measure, *at);
            at = *at == '(' ? after_group_kind(at + 1) : at + 1;
        } else {
            measure_piece(s, &measure, (struct size){1, 0});
            at = *at == '['    ? after_class(at + 1)
                 : *at == '\\' ? after_escape(at + 1)
                               : after_characters(at, 1);
        }
    }
    struct size size = end_measure(s, &measure);
    return (struct regex_size){size, fault_in_size(s, measure.most)};
}
