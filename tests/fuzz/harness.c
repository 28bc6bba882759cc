// The mocks take the crate's place. Their grammars allow everything, so that our code meets
// more than llguidance would ever let through.
#include "harness.h"

#include "text/crate.h"
#include "text/grammars/vocabulary.h"
#include "text/questions.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

// The first five are special tokens. fuzzing.py has the same list.
static const char *const WORDS[] = {"<think>", "</think>", "<call>", "<|q|>", "<|end|>",
                                    "\": \"",  "\", \"",   "\n\n",   " a",    "é"};

static bool is_word(int token) {
    return token >= FIRST_WORD && token < FIRST_WORD + (int)COUNT_OF(WORDS);
}

static const char *text_of_token(scope *s, int token) {
    if (is_word(token)) {
        return token <= STOP_TOKEN ? "" : WORDS[token - FIRST_WORD];
    }
    // NUL_CHARACTER begins with 0xC0, which is as unsound as 0xC1 by itself.
    return token ? format(s, "%c", token == 0xC0 ? 0xC1 : token) : NUL_CHARACTER;
}

static json *decoded(scope *s, const json *lists) {
    json *texts = json_array(s);
    FOR_EACH(list, lists) {
        builder text = {0};
        FOR_EACH(token, list) {
            append(s, &text, text_of_token(s, (int)json_double(token, 0)));
        }
        json_push(s, texts, json_string(s, built(&text)));
    }
    return JSON_OBJECT_OF(s, {"texts", texts});
}

static json *encoded(scope *s, const char *text) {
    json *ids = json_array(s);
    for (; *text; text++) {
        json_push(s, ids, json_integer(s, (uint8_t)*text));
    }
    return JSON_OBJECT_OF(s, {"ids", ids});
}

static json *added_tokens(scope *s) {
    json *tokens = json_array(s);
    for (int token = FIRST_WORD; token <= STOP_TOKEN; token++) {
        json_push(s, tokens,
                  JSON_OBJECT_OF(s, {"id", json_integer(s, token)}, {"special", json_bool(s, true)},
                                 {"spelling", json_string(s, WORDS[token - FIRST_WORD])}));
    }
    return JSON_OBJECT_OF(s, {"tokens", tokens});
}

static json *vocabulary(scope *s) {
    json *names = json_array(s);
    for (int token = 0; token < TOKEN_COUNT; token++) {
        const char *name =
            is_word(token) ? WORDS[token - FIRST_WORD] : format(s, "<0x%02X>", token);
        json_push(s, names, json_string(s, name));
    }
    json *decoder = JSON_OBJECT_OF(s, {"type", json_string(s, "ByteFallback")});
    return JSON_OBJECT_OF(s, {"tokens", names}, {"decoder", decoder});
}

// Whatever the schema, a member whose value is 13 breaks it.
static json *validated(scope *s, const json *value) {
    json *errors = json_array(s);
    FOR_EACH(member, json_is(value, JSON_OBJECT) ? value : NULL) {
        if (json_double(member, 0) == 13) {
            json *path = json_array(s);
            json_push(s, path, json_string(s, json_key(value, member_at)));
            json_push(s, errors,
                      JSON_OBJECT_OF(s, {"path", path}, {"keyword", json_string(s, "type")},
                                     {"message", json_string(s, "13")}, {"inner", json_array(s)}));
        }
    }
    return JSON_OBJECT_OF(s, {"errors", errors});
}

typedef const struct llg_constraint_init *init;
static char handle;

// clang-format off
static llg_tokenizer *new_tokenizer(const struct llg_tokenizer_init *i, char *m, size_t n) { return (void *)&handle; }
static void release(void *object) {}
static int32_t validate(init i, const char *kind, const char *text, char *m, size_t n) { return 0; }
static llg_matcher *new_matcher(init i, const char *kind, const char *text) { return (void *)&handle; }
static llg_matcher *clone(const llg_matcher *matcher) { return (void *)&handle; }
static const char *error(llg_matcher *matcher) { return NULL; }
static int32_t mask(llg_matcher *matcher, uint32_t *words, size_t n) { memset(words, 0xFF, n); return 0; }
static int32_t forced(llg_matcher *matcher, int32_t *tokens, size_t n) { return 0; }
static int32_t consume(llg_matcher *matcher, const int32_t *tokens, size_t n) { return 0; }
static bool is_accepting(llg_matcher *matcher) { return true; }
static bool is_stopped(const llg_matcher *matcher) { return false; }
// clang-format on

static json *grammar_functions(scope *s) {
    union {
        struct llguidance functions;
        int64_t addresses[sizeof(struct llguidance) / sizeof(int64_t)];
    } mocks = {{new_tokenizer, release, validate, new_matcher, clone, release, error, mask, forced,
                consume, is_accepting, is_stopped}};
    json *addresses = json_array(s);
    for (size_t n = 0; n < COUNT_OF(mocks.addresses); n++) {
        json_push(s, addresses, json_integer(s, mocks.addresses[n]));
    }
    return JSON_OBJECT_OF(s, {"addresses", addresses});
}

static void answer(scope *s, void *context) {
    const char **text = context;
    const json *question = json_read_start(s, text, (struct json_rules){.name = "A question"});
    const char *kind = json_text(json_get(question, "ask"));
    *text = json_write(
        s, equal(kind, "decode")              ? decoded(s, json_get(question, "lists"))
           : equal(kind, "encode")            ? encoded(s, json_text(json_get(question, "text")))
           : equal(kind, "validate")          ? validated(s, json_get(question, "value"))
           : equal(kind, "added_tokens")      ? added_tokens(s)
           : equal(kind, "vocabulary")        ? vocabulary(s)
           : equal(kind, "grammar_functions") ? grammar_functions(s)
                                              : JSON_OBJECT_OF(s, {"error", json_string(s, kind)}));
}

const char *edgekit_text_answer(struct text_crate *crate, const char *question) {
    static struct arena arena;
    clear_arena(&arena);
    bool fails = attempt_all(&(scope){.arena = &arena}, answer, (void *)&question).code;
    return fails ? "{\"error\": \"The question is too deep.\"}" : question;
}

struct language *mock_language(scope *s, const json *record) {
    static struct language shared = {.vocab_size = TOKEN_COUNT, .context = 4096};
    if (!shared.is_loaded) {
        scope *lasting = IN_ARENA(s, &shared.arena);
        shared.tokenizer = read_tokenizer(lasting);
        PUSH(lasting, &shared.stop_ids, STOP_TOKEN);
        shared.is_loaded = true;
        vocabulary_of(s, &shared);
    }
    struct language *language = NEW(s, struct language);
    *language = shared;
    language->record = record;
    return language;
}

void broken(const char *property) {
    fprintf(stderr, "This does not hold: %s\n", property);
    abort();
}

struct input {
    const uint8_t *data;
    size_t size;
};

static void run_target(scope *s, void *context) {
    const struct input *input = context;
    fuzz(s, input->data, input->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct arena arena = {0};
    struct questions questions = {.crate = (void *)&handle};
    scope s = {&arena, .questions = &questions};
    struct fault fault = attempt_all(&s, run_target, &(struct input){data, size});
    EXPECT(!fault.code || (fault.message && *fault.message));
    EXPECT(fault.code <= EDGEKIT_BAD_BUNDLE || fault.code == EDGEKIT_CONTEXT_FULL);
    forget_answers(&questions);
    clear_arena(&arena);
    return 0;
}
