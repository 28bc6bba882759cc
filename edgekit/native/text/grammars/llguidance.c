#include "llguidance.h"

#include "text/questions.h"

enum { MESSAGE_BYTES = 2000, CAUSE_CHARACTERS = 300 };

// This is LlgConstraintInit, with its LlgParserLimits.
struct llg_constraint_init {
    const llg_tokenizer *tokenizer;
    uint32_t log_buffer_level, log_stderr_level;
    bool ff_tokens_ok, backtrack_ok;
    struct {
        size_t max_items_in_row;
        uint64_t initial_lexer_fuel, step_lexer_fuel;
        size_t step_max_items, max_lexer_states, max_grammar_size;
        bool precompute_large_lexemes, verbose_errors;
    } limits;
};

// The first four limits leave more room than the library's own, for long lists and for GBNF.
static struct llg_constraint_init init_for(const llg_tokenizer *tokenizer) {
    return (struct llg_constraint_init){
        .tokenizer = tokenizer,
        .limits = {.max_items_in_row = 50000,
                   .initial_lexer_fuel = 10000000,
                   .step_lexer_fuel = 2000000,
                   .step_max_items = 5000000,
                   .max_lexer_states = 250000,
                   .max_grammar_size = 500000,
                   .precompute_large_lexemes = true},
    };
}

// The crate compiles on a thread with a deep stack, which may fail to start.
_Noreturn static void lacks_stack(scope *s) {
    fail(s, EDGEKIT_OUT_OF_MEMORY, "There is not enough memory to compile a grammar.");
}

struct llguidance find_llguidance(scope *s) {
    // These are in the order of the members.
    static const char *const NAMES[] = {
        "llg_new_tokenizer_v2",
        "llg_free_tokenizer",
        "llg_validate_grammar",
        "llg_new_matcher",
        "llg_clone_matcher",
        "llg_free_matcher",
        "llg_matcher_get_error",
        "llg_matcher_compute_mask_into",
        "llg_matcher_compute_ff_tokens",
        "llg_matcher_consume_tokens",
        "llg_matcher_is_accepting",
        "llg_matcher_is_stopped",
    };
    string_list names = {.items = (const char **)NAMES, .count = COUNT_OF(NAMES)};
    const json *answer = ask(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "grammar_functions")},
                                               {"names", json_of_strings(s, &names)}));
    union {
        uintptr_t addresses[COUNT_OF(NAMES)];
        struct llguidance functions;
    } found;
    _Static_assert(sizeof found.addresses == sizeof found.functions, "A function has no name.");
    for (size_t n = 0; n < COUNT_OF(NAMES); n++) {
        int64_t address = 0;
        if (!json_whole(json_at(json_get(answer, "addresses"), n), 1, INT64_MAX, &address)) {
            fail(s, EDGEKIT_UNSUPPORTED, "This version of llguidance lacks a part of its C API.");
        }
        found.addresses[n] = (uintptr_t)address;
    }
    return found.functions;
}

llg_tokenizer *new_llg_tokenizer(scope *s, const struct llguidance *llg,
                                 struct llg_tokenizer_init init) {
    char message[MESSAGE_BYTES] = "";
    init.struct_size = sizeof init;
    llg_tokenizer *tokenizer = llg->new_tokenizer_v2(&init, message, sizeof message);
    if (!tokenizer && !*message) {
        lacks_stack(s);
    }
    if (!tokenizer) {
        refuse(s, "This model's tokenizer cannot follow a grammar: %s.",
               cause_in_llg_message(s, message));
    }
    defer(s, llg->free_tokenizer, tokenizer);
    return tokenizer;
}

llg_matcher *new_llg_matcher(scope *s, const struct llguidance *llg, const llg_tokenizer *tokenizer,
                             const char *definition) {
    struct llg_constraint_init init = init_for(tokenizer);
    llg_matcher *matcher = llg->new_matcher(&init, "llguidance", definition);
    if (!matcher) {
        lacks_stack(s);
    }
    return matcher;
}

const char *fault_of_definition(scope *s, const struct llguidance *llg,
                                const llg_tokenizer *tokenizer, const char *definition) {
    static const char WARNING[] = "WARNING: ";
    struct llg_constraint_init init = init_for(tokenizer);
    // A message may spell a regular expression twice, with a line of marks, before it names the
    // cause.
    size_t room = MESSAGE_BYTES + 4 * strlen(definition);
    char *message = NEW_ARRAY(s, char, room);
    if (llg->validate_grammar(&init, "llguidance", definition, message, room) < 0 && !*message) {
        lacks_stack(s);
    }
    return cause_in_llg_message(s, message + (starts_with(message, WARNING) ? strlen(WARNING) : 0));
}

// Such a message has a line with the place in the grammar, one with the regular expression, one
// with marks under its fault, and one with the cause. Returns NULL for any other.
static const char *cause_in_regex(scope *s, const char *message) {
    enum { INDENT = 4 };
    static const char CAUSE[] = "^\nerror: ";
    const char *regex = strstr(message, "invalid regex");
    const char *end = regex ? strstr(regex, CAUSE) : NULL;
    if (!end) {
        return NULL;
    }
    const char *marks = end;
    while (marks > regex && marks[-1] != '\n') {
        marks--;
    }
    size_t position = MAX(strspn(marks, " "), INDENT) - INDENT;
    const char *cause = end + strlen(CAUSE);
    return format(s, "%.*s%.*s at position %zu of the regex", (int)(regex - message), message,
                  (int)strcspn(cause, "\n"), cause, position);
}

// Returns a message without the regular expression that it spells twice, as that is not the user's
// own spelling. Returns NULL if the message has no such form.
static const char *without_regex(scope *s, const char *message) {
    static const char BEFORE[] = "\" (in regex): ";
    const char *regex = strstr(message, "invalid regex \"");
    const char *cause = regex ? strstr(regex, BEFORE) : NULL;
    const char *end = cause ? strstr(cause + strlen(BEFORE), " in regex /") : NULL;
    if (!end) {
        return NULL;
    }
    cause += strlen(BEFORE);
    bool is_anchor = strstr(cause, "; Start in regex /") || strstr(cause, "; End in regex /");
    cause = is_anchor ? "^ and $ may stand only at the ends of a regex"
                      : first_bytes(s, cause, (size_t)(end - cause));
    return format(s, "%.*s%s", (int)(regex - message), message, cause);
}

const char *cause_in_llg_message(scope *s, const char *message) {
    if (strstr(message, "symbols.len()")) { // The library states this limit only as an assertion.
        return "it needs more than 65,000 rules";
    }
    const char *in_regex = cause_in_regex(s, message);
    in_regex = in_regex ? in_regex : without_regex(s, message);
    const char *start = shortened(s, in_regex ? in_regex : after_spaces(message), CAUSE_CHARACTERS);
    size_t length = before_spaces(start, strcspn(start, "\n"));
    while (length && start[length - 1] == '.') {
        length--;
    }
    return first_bytes(s, start, length);
}
