#include "guards.h"

#include "base/table.h"
#include "lexer.h"

// The engine recurses once for each `elif`, and for each operator, filter or key in a row.
enum { MOST_BRANCHES = 1000, MOST_HEIGHT = 500, MOST_BRACKETS = 32 };

// What is written around a word, or in its place.
struct edit {
    string_list before, after;
    const char *instead;
};

struct reader {
    scope *s;
    jinja_words words;
    struct edit *edits;
    size_t at, open_brackets, branches;
    // The names that have been met, and the one that the tag at hand sets for the first time.
    struct index met;
    const char *being_set;
    string_list *overlooked;
    // A namespace may have a member named `items`, and minijinja cannot tell one from a dict.
    bool sets_items;
};

// An expression, from its first word to the last that was read. All zeros stand for a block's text.
struct operand {
    size_t first, height;
    // The value is known to be a string, a number or a boolean, and so needs no guard.
    bool is_scalar;
};

static struct jinja_word word_at(const struct reader *r, size_t ahead) {
    size_t position = r->at + ahead;
    return position < r->words.count ? r->words.items[position]
                                     : (struct jinja_word){.kind = WORD_CLOSES_TAG, .text = ""};
}

#define SEES(r, ...) IS_AMONG(word_at(r, 0).text, __VA_ARGS__)
#define TAKES(r, ...) (SEES(r, __VA_ARGS__) && ++(r)->at)

static bool is_at_end(const struct reader *r) {
    return word_at(r, 0).kind == WORD_CLOSES_TAG;
}

static void grow(struct reader *r, struct operand *whole, size_t height_of_part) {
    whole->height = MAX(whole->height, height_of_part) + 1;
    if (whole->height > MOST_HEIGHT) {
        refuse(r->s, "it has more than %d operations in a row", MOST_HEIGHT);
    }
}

static void guard(struct reader *r, struct operand operand, const char *macro) {
    if (!operand.is_scalar && operand.first < r->at) {
        PUSH(r->s, &r->edits[operand.first].before, format(r->s, " (" OWN_PREFIX "%s(", macro));
        PUSH(r->s, &r->edits[r->at - 1].after, ") or " OWN_PREFIX "last.value) ");
    }
}

// Notes the name at hand, and says whether it is new.
static bool meet(struct reader *r) {
    const char *name = word_at(r, 0).text;
    bool is_new =
        word_at(r, 0).kind == WORD_NAME && position_in(&r->met, name) == r->met.keys.count;
    if (is_new) {
        add_to_index(r->s, &r->met, name);
    }
    return is_new;
}

static struct operand read_expression(struct reader *r);

// Reads what is between brackets, from the opening one, and returns its height.
static size_t read_items(struct reader *r, bool are_guarded) {
    if (++r->open_brackets > MOST_BRACKETS) {
        refuse(r->s, "it has more than %d brackets within each other", MOST_BRACKETS);
    }
    size_t height = 0;
    for (r->at++; !is_at_end(r) && !TAKES(r, ")", "]", "}");) {
        size_t first = r->at;
        struct operand item = read_expression(r);
        height = MAX(height, item.height);
        if (r->at == first) {
            r->at++;
        } else if (are_guarded && !SEES(r, "=")) {
            guard(r, item, "whole");
        }
    }
    r->open_brackets--;
    return height;
}

// Says whether the brackets that open here hold a sign, outside any inner ones.
static bool brackets_hold(const struct reader *r, const char *sign) {
    size_t depth = 1;
    for (size_t n = 1; depth && word_at(r, n).kind != WORD_CLOSES_TAG; n++) {
        const char *text = word_at(r, n).text;
        if (depth == 1 && equal(text, sign)) {
            return true;
        }
        depth = depth + IS_AMONG(text, "(", "[", "{") - IS_AMONG(text, ")", "]", "}");
    }
    return false;
}

static bool sees_value(const struct reader *r) {
    return word_at(r, 0).kind == WORD_SIGN
               ? SEES(r, "(", "[", "{", "-")
               : !is_at_end(r) && !SEES(r, "and", "or", "not", "if", "else", "in", "is");
}

static struct operand read_primary(struct reader *r) {
    struct operand value = {.first = r->at, .is_scalar = word_at(r, 0).kind != WORD_NAME};
    if (SEES(r, "(", "[", "{")) {
        grow(r, &value, read_items(r, !SEES(r, "(") || brackets_hold(r, ",")));
        value.is_scalar = false;
    } else if (word_at(r, 0).kind == WORD_STRING) {
        while (word_at(r, 0).kind == WORD_STRING) { // Strings in a row are one.
            r->at++;
        }
    } else if (word_at(r, 0).kind != WORD_SIGN && !is_at_end(r)) {
        const char *name = word_at(r, 0).text;
        bool is_new = meet(r);
        r->at++;
        if (equal(name, r->being_set) ? !SEES(r, "=") : is_new && SEES(r, "[")) {
            PUSH(r->s, r->overlooked, name);
        }
    }
    return value;
}

// Reads a dot and the name after it.
static void read_attribute(struct reader *r, struct operand owner) {
    const char *name = word_at(r, 1).text;
    bool is_called = equal(word_at(r, 2).text, "(");
    if (equal(name, "format") && is_called) {
        guard(r, owner, "pattern");
    } else if (equal(name, "items") && !is_called && !r->sets_items) {
        guard(r, owner, "method");
    } else if (IS_AMONG(name, "strip", "lstrip", "rstrip") && is_called &&
               equal(word_at(r, 3).text, ")")) {
        r->edits[r->at + 2].instead = "(" OWN_PREFIX "spaces";
    }
    r->at += word_at(r, 1).kind == WORD_CLOSES_TAG ? 1 : 2;
}

// Reads a value with its attributes, keys and calls.
static struct operand read_value(struct reader *r) {
    struct operand value = {.first = r->at};
    while (TAKES(r, "-")) {
        grow(r, &value, 0);
    }
    // What a macro does with its arguments is guarded inside it.
    bool keeps_arguments = SEES(r, "namespace", "dict", "joiner");
    bool cycles = SEES(r, "cycler") && equal(word_at(r, 1).text, "(");
    struct operand inner = read_primary(r);
    if (cycles) { // minijinja's takes a list.
        r->edits[r->at].instead = "([";
        grow(r, &inner, read_items(r, true));
        r->edits[r->at - 1].instead = "])";
    }
    for (; SEES(r, ".", "[", "("); inner.is_scalar = false) {
        bool is_slice = SEES(r, "[") && brackets_hold(r, ":");
        if (!SEES(r, ".")) {
            grow(r, &inner, read_items(r, keeps_arguments || SEES(r, "[")));
        } else {
            read_attribute(r, (struct operand){.first = inner.first});
            grow(r, &inner, 0);
            keeps_arguments = true;
        }
        if (is_slice) {
            guard(r, (struct operand){.first = inner.first}, "copy");
        }
    }
    grow(r, &inner, value.height + inner.height);
    return (struct operand){value.first, inner.height, inner.is_scalar};
}

// No guard sees the pattern that `format` gets from a block or from `map`, so both are refused.
static void check_filter(const struct reader *r, bool is_of_block) {
    bool maps = SEES(r, "map") && equal(word_at(r, 1).text, "(") && !equal(word_at(r, 3).text, "=");
    const char *mapped = word_at(r, 2).text;
    if (maps && (word_at(r, 2).kind != WORD_STRING || strchr(mapped, '\\') ||
                 !IS_AMONG(word_at(r, 3).text, ",", ")"))) {
        refuse(r->s, "`map` needs a filter's name as a plain string");
    }
    if (maps ? IS_AMONG(mapped, "'format'", "\"format\"") : is_of_block && SEES(r, "format")) {
        refuse(r->s, "`format` filters only a value, and not a block or the items of a list");
    }
}

// Reads a filter from its name. minijinja's `tojson` is exact, and ours gives it Python's spacing.
static void read_filter(struct reader *r, struct operand *value) {
    check_filter(r, !value->first);
    value->is_scalar = SEES(r, "length", "count", "tojson", "string", "join", "replace", "trim",
                            "lower", "upper", "capitalize", "title", "indent", "int", "float");
    if (SEES(r, "tojson")) {
        r->edits[r->at].instead = "tojson | " OWN_PREFIX "json";
    } else if (SEES(r, "trim") && !equal(word_at(r, 1).text, "(")) {
        r->edits[r->at].instead = "trim(" OWN_PREFIX "spaces)";
    } else if (SEES(r, "map") && IS_AMONG(word_at(r, 2).text, "'tojson'", "\"tojson\"")) {
        r->edits[r->at + 2].instead = "'tojson') | map('" OWN_PREFIX "json'";
    }
    r->at += !is_at_end(r);
    grow(r, value, SEES(r, "(") ? read_items(r, true) : 0);
}

// Reads a test from its name.
static void read_test(struct reader *r, struct operand *value) {
    r->at += !is_at_end(r);
    size_t height = 0;
    if (SEES(r, "(")) {
        height = read_items(r, true);
    } else if (sees_value(r)) {
        struct operand argument = read_value(r);
        guard(r, argument, "whole");
        height = argument.height;
    }
    grow(r, value, height);
    value->is_scalar = true;
}

static struct operand read_filtered(struct reader *r) {
    struct operand value = read_value(r);
    while (SEES(r, "|", "is")) {
        size_t ahead = SEES(r, "is") && equal(word_at(r, 1).text, "not") ? 2 : 1;
        const char *name = word_at(r, ahead).text;
        bool is_test = SEES(r, "is");
        if (is_test && IS_AMONG(name, "iterable", "sequence", "number")) {
            guard(r, (struct operand){.first = value.first}, name);
        } else if (equal(name, "string")) {
            guard(r, (struct operand){.first = value.first, .is_scalar = is_test}, "shown");
        } else if (equal(name, "format")) {
            guard(r, (struct operand){.first = value.first}, "percents");
        } else if (equal(name, "indent")) {
            guard(r, (struct operand){.first = value.first}, "ended");
        } else if (!IS_AMONG(name, "length", "count", "first", "last", "default", "d", "list",
                             "items", "defined", "undefined", "none", "mapping", "boolean", "true",
                             "false")) {
            guard(r, value, "whole");
        }
        r->at += ahead;
        (is_test ? read_test : read_filter)(r, &value);
    }
    return value;
}

static struct operand read_product(struct reader *r) {
    struct operand product = read_filtered(r);
    while (product.first < r->at && SEES(r, "*", "/", "//", "%", "**")) {
        bool repeats = SEES(r, "*");
        bool formats = SEES(r, "%") && r->words.items[product.first].kind == WORD_STRING &&
                       r->words.items[r->at - 1].kind == WORD_STRING;
        if (formats) {
            guard(r, (struct operand){.first = product.first}, "percents");
        }
        size_t sign = r->at++;
        struct operand factor = read_filtered(r);
        if (formats && factor.first < r->at) { // minijinja has this operator only as a filter.
            r->edits[sign].instead = "| format(*";
            guard(r, (struct operand){.first = factor.first}, "arguments");
            PUSH(r->s, &r->edits[r->at - 1].after, ")");
        }
        grow(r, &product, factor.height);
        product.is_scalar &= factor.is_scalar;
        if (repeats) {
            guard(r, product, "copy");
        }
    }
    return product;
}

static struct operand read_concatenation(struct reader *r) {
    struct operand whole = read_product(r);
    if (SEES(r, "~")) {
        guard(r, whole, "shown");
        whole.is_scalar = true;
    }
    while (TAKES(r, "~")) {
        struct operand part = read_product(r);
        guard(r, part, "shown");
        grow(r, &whole, part.height);
    }
    return whole;
}

static struct operand read_sum(struct reader *r) {
    struct operand sum = read_concatenation(r);
    while (TAKES(r, "+", "-")) {
        struct operand term = read_concatenation(r);
        grow(r, &sum, term.height);
        sum.is_scalar |= term.is_scalar;
        guard(r, sum, "copy");
    }
    return sum;
}

// A comparison ends with its smaller side, so one guard is enough, and none beside a literal.
static void guard_comparison(struct reader *r, struct operand left) {
    enum word_kind right = word_at(r, 1).kind;
    bool is_search = SEES(r, "in") || (SEES(r, "not") && equal(word_at(r, 1).text, "in"));
    bool is_open = right != WORD_STRING && right != WORD_NUMBER;
    if (is_search || (is_open && SEES(r, "==", "!=", "<", "<=", ">", ">="))) {
        guard(r, left, "whole");
    }
}

static struct operand read_expression(struct reader *r) {
    struct operand whole = read_sum(r);
    struct operand part = whole;
    while (SEES(r, "==", "!=", "<", "<=", ">", ">=", "in", "not", "and", "or", "if", "else")) {
        guard_comparison(r, part);
        r->at++;
        part = sees_value(r) ? read_sum(r) : (struct operand){.first = r->at, .is_scalar = true};
        grow(r, &whole, part.height);
        whole.is_scalar &= part.is_scalar;
    }
    return whole;
}

// Reads a statement up to its expressions.
static void read_head(struct reader *r) {
    if (SEES(r, "generation", "endgeneration")) { // These tags mark spans for training.
        r->edits[r->at].instead = SEES(r, "generation") ? "if true" : "endif";
    }
    if (SEES(r, "elif") && ++r->branches > MOST_BRANCHES) {
        refuse(r->s, "it has more than %s branches", with_commas(r->s, MOST_BRANCHES));
    }
    const char *keyword = word_at(r, 0).text;
    r->at += !is_at_end(r);
    if (IS_AMONG(keyword, "for", "set")) {
        while (!is_at_end(r) && !SEES(r, "in", "=", "|")) {
            r->being_set = meet(r) && equal(word_at(r, 1).text, "=") ? word_at(r, 0).text : NULL;
            r->at++;
        }
        (void)TAKES(r, "in");
    } else if (equal(keyword, "call") && SEES(r, "(")) {
        read_items(r, false);
    } else if (equal(keyword, "filter")) {
        read_filter(r, &(struct operand){0});
    }
}

static void read_tag(struct reader *r) {
    bool prints = SEES(r, "{{");
    r->being_set = NULL;
    r->at++;
    if (!prints) {
        read_head(r);
    }
    for (struct operand block = {0}; TAKES(r, "|");) {
        read_filter(r, &block);
    }
    while (!is_at_end(r)) {
        struct operand value = read_expression(r);
        if (r->at == value.first) {
            r->at++;
        } else if (prints) {
            guard(r, value, "shown");
        }
    }
    r->at++;
}

static const char *with_edits(struct reader *r, const char *source) {
    builder edited = {0};
    for (size_t n = 0; n < r->words.count; n++) {
        struct jinja_word word = r->words.items[n];
        struct edit edit = r->edits[n];
        if (word.kind == WORD_NAME && starts_with(word.text, OWN_PREFIX)) {
            refuse(r->s, "a name begins with " OWN_PREFIX);
        }
        append_bytes(r->s, &edited, source, word.start - source);
        while (edit.before.count) { // The latest guard is the outermost.
            append(r->s, &edited, edit.before.items[--edit.before.count]);
        }
        append(r->s, &edited, edit.instead ? edit.instead : word.text);
        append(r->s, &edited, joined(r->s, &edit.after, ""));
        source = word.start + strlen(word.text);
    }
    append(r->s, &edited, source);
    return built(&edited);
}

const char *guarded_jinja(scope *s, const char *source, string_list *overlooked) {
    struct reader r = {.s = s, .words = words_of_jinja(s, source), .overlooked = overlooked};
    r.edits = NEW_ARRAY(s, struct edit, r.words.count);
    for (size_t n = 0; n < r.words.count; n++) {
        r.sets_items |= equal(word_at(&r, n).text, "items") && equal(word_at(&r, n + 1).text, "=");
    }
    while (r.at < r.words.count) {
        read_tag(&r);
    }
    return with_edits(&r, source);
}
