#include "patterns.h"

#include "text/scanning.h"

// Classes are spelled out, as llguidance would narrow `\w` and `\d` in a schema to ASCII.
#define ANY_WORD "\\p{Alphabetic}\\p{M}\\p{N}\\p{Pc}\\p{Join_Control}"

struct translation {
    enum pattern_use use;
    // What opened the class that the next piece is in, or "".
    const char *opening;
    bool follows_shorthand;
    // For the pattern and each open group, whether a dot matches a line's end there.
    LIST(bool) dot_takes_all;
};

static bool is_shorthand(const char *at) {
    return at[0] == '\\' && is_one_of(at[1], "dDwWsS");
}

// Returns the length of a named class such as [:alpha:], or else 0.
static size_t named_class_bytes(const char *at) {
    if (!starts_with(at, "[:")) {
        return 0;
    }
    const char *name = at + 2 + (at[2] == '^');
    const char *end = name + strspn(name, LOWER_CASE);
    return end > name && starts_with(end, ":]") ? (size_t)(end + 2 - at) : 0;
}

// Returns the next escape, opening of a class or character, and moves past it.
static const char *next_piece(scope *s, const char **at) {
    const char *start = *at;
    if (named_class_bytes(start)) {
        *at += named_class_bytes(start);
    } else if (*start == '[') {
        *at += 1 + (start[1] == '^');
        *at += **at == ']';
    } else if (*start == '\\' && is_one_of(start[1], "pPxub") && start[2] == '{') {
        *at += strcspn(start, "}");
        skips(at, "}");
    } else {
        *at += *start == '\\' && start[1];
        next_character(at);
    }
    return first_bytes(s, start, (size_t)(*at - start));
}

static const char *of_shorthand(scope *s, const struct translation *state, const char *piece) {
    if (state->use == CHECKED_IN_SCHEMA) {
        return piece;
    }
    // What the shorthand matches in every one of the engines, and what in any of them.
    const char *in_every = "\\s&&[^\\x85]";
    const char *in_any = "\\s\\x1c-\\x1f\\uFEFF";
    if (strchr("dD", piece[1])) {
        in_every = "0-9";
        in_any = "\\p{Nd}";
    } else if (strchr("wW", piece[1])) {
        in_every = state->use == FORCED_IN_ANY_SCRIPT ? "\\w&&[\\p{L}\\p{N}_]" : "0-9A-Za-z_";
        in_any = ANY_WORD;
    }
    bool is_negated = piece[1] < 'a';
    bool excludes = is_negated != (strchr(state->opening, '^') != NULL);
    return format(s, "[%s%s]", is_negated ? "^" : "", excludes ? in_any : in_every);
}

// JavaScript has no named classes, so the checker gets their ranges.
static const char *ranges_of(const char *named_class) {
    static const char *const RANGES[][2] = {
        {"[:alnum:]", "0-9A-Za-z"},
        {"[:alpha:]", "A-Za-z"},
        {"[:ascii:]", "\\x00-\\x7f"},
        {"[:blank:]", "\\t "},
        {"[:cntrl:]", "\\x00-\\x1f\\x7f"},
        {"[:digit:]", "0-9"},
        {"[:graph:]", "!-~"},
        {"[:lower:]", "a-z"},
        {"[:print:]", " -~"},
        {"[:punct:]", "!-/:-@\\[-`{-~"},
        {"[:space:]", "\\t-\\r "},
        {"[:upper:]", "A-Z"},
        {"[:word:]", "0-9A-Za-z_"},
        {"[:xdigit:]", "0-9A-Fa-f"},
    };
    for (size_t n = 0; n < COUNT_OF(RANGES); n++) {
        if (equal(named_class, RANGES[n][0])) {
            return RANGES[n][1];
        }
    }
    return named_class;
}

static const char *inside_class(scope *s, struct translation *state, const char *piece,
                                const char *rest) {
    if (IS_AMONG(piece, "]", "[]", "[^]")) {
        state->opening = "";
        return *piece == ']' ? piece : format(s, "\\%s", piece);
    }
    bool is_no_range = equal(piece, "-") && (state->follows_shorthand || is_shorthand(rest));
    if (is_no_range || IS_AMONG(piece, "[", "[^", "&", "~")) { // In Rust these combine classes.
        return format(s, "\\%s", piece);
    }
    return state->use == CHECKED_IN_SCHEMA ? ranges_of(piece) : piece;
}

// Follows the flag `s`, which holds to the end of its group. `rest` comes after a bracket.
static void open_group(scope *s, struct translation *state, const char *rest) {
    bool *outer = &state->dot_takes_all.items[state->dot_takes_all.count - 1];
    size_t length = *rest == '?' ? 1 + strspn(rest + 1, LOWER_CASE "RU-") : 0;
    const char *flag = memchr(rest, 's', length);
    bool takes_all = flag ? !memchr(rest, '-', (size_t)(flag - rest)) : *outer;
    *outer = rest[length] == ')' ? takes_all : *outer;
    PUSH(s, &state->dot_takes_all, takes_all);
}

// JavaScript's dot matches the fewest characters, and the checker's follows no flag.
static const char *of_dot(const struct translation *state) {
    if (state->dot_takes_all.items[state->dot_takes_all.count - 1]) {
        return state->use == CHECKED_IN_SCHEMA ? "[\\s\\S]" : ".";
    }
    return state->use == FORCED_IN_SCHEMA ? "[^\\n\\r\\u2028\\u2029]" : ".";
}

// Rust takes a brace only as a count, and needs the count's least.
static const char *of_brace(const char *rest) {
    const char *end = rest + strspn(rest, DIGITS);
    end += *end == ',' ? 1 + strspn(end + 1, DIGITS) : 0;
    if (*end != '}' || end == rest) {
        return "\\{";
    }
    return *rest == ',' ? "{0" : "{";
}

static const char *outside_class(scope *s, struct translation *state, const char *piece,
                                 const char *rest) {
    switch (*piece) {
    case '[':
        state->opening = named_class_bytes(piece) ? "" : piece;
        return *state->opening ? replaced(s, piece, "]", "\\]") : piece;
    case '(':
        open_group(s, state, rest);
        return piece;
    case ')':
        state->dot_takes_all.count -= state->dot_takes_all.count > 1;
        return piece;
    case '.':
        return of_dot(state);
    case '{':
        return of_brace(rest);
    default:
        return equal(piece, "\\Z") ? "\\z" : piece;
    }
}

const char *portable_pattern(scope *s, const char *pattern, enum pattern_use use) {
    struct translation state = {.use = use, .opening = ""};
    PUSH(s, &state.dot_takes_all, false);
    builder portable = {0};
    while (*pattern) {
        const char *piece = next_piece(s, &pattern);
        if (is_shorthand(piece)) {
            append(s, &portable, of_shorthand(s, &state, piece));
        } else if (IS_AMONG(piece, "\\<", "\\>") || (*piece == '\\' && (uint8_t)piece[1] >= 0x80)) {
            append(s, &portable, piece + 1); // Rust has borders of words for these, or nothing.
        } else if (*state.opening) {
            append(s, &portable, inside_class(s, &state, piece, pattern));
        } else {
            append(s, &portable, outside_class(s, &state, piece, pattern));
        }
        state.follows_shorthand = is_shorthand(piece);
    }
    return built(&portable);
}

bool may_backtrack(const char *pattern) {
    for (const char *at = pattern; *at; at += 1 + (*at == '\\' && at[1])) {
        bool is_special_group = starts_with(at, "(?") && !is_one_of(at[2], ":-imsx");
        bool is_possessive = strchr("*+?}", *at) && at[1] == '+';
        bool looks_back = *at == '\\' && is_one_of(at[1], "123456789bBgGkKR");
        if (is_special_group || is_possessive || looks_back) {
            return true;
        }
    }
    return false;
}

// Reads what follows the brace of a count, and returns its greater number.
static double take_count(const char **at) {
    double least = take_digits(at);
    double most = skips(at, ",") ? take_digits(at) : 0;
    skips(at, "}");
    double count = MAX(least, most);
    return count < 1 ? 1 : MIN(count, 1e9);
}

static double piece_size_kb(const char *piece) {
    if (*piece == '\\' && is_one_of(piece[1], "pP")) {
        return 50;
    }
    return *piece == '.' || is_shorthand(piece) ? 1 : 0.1;
}

double compiled_size_kb(scope *s, const char *pattern) {
    enum { LARGEST_KB = 10 << 10 }; // The library refuses a pattern above this.
    // For each open group and class, the size of all that came before it.
    LIST(double) starts = {0};
    double size = 0;
    double last = 0;
    bool is_in_class = false;
    while (*pattern && size < LARGEST_KB) {
        const char *piece = next_piece(s, &pattern);
        if (!is_in_class && is_one_of(*piece, "([")) {
            is_in_class = *piece == '[';
            PUSH(s, &starts, size);
        } else if (starts.count && *piece == (is_in_class ? ']' : ')')) {
            is_in_class = false;
            last = size - starts.items[--starts.count];
        } else if (!is_in_class && *piece == '{') {
            double count = take_count(&pattern);
            size += last * (count - 1);
            last *= count;
        } else {
            last = piece_size_kb(piece);
            size += last;
        }
    }
    return MIN(size, LARGEST_KB);
}
