// The runtime's JSON and SHA-256, as functions that ctypes can call.
#include "base/json.h"
#include "base/sha256.h"

struct rewriting {
    const char *text;
    size_t size_bytes;
    const char *written;
};

static struct arena arena;

static void rewrite(scope *s, void *context) {
    struct rewriting *call = context;
    json *value = json_read(s, call->text, call->size_bytes, (struct json_rules){.name = "It"});
    call->written = json_write_spaced(s, value);
}

// Returns the document as the runtime writes it again, or NULL if it was refused.
const char *rewritten(const char *text, size_t size_bytes) {
    struct rewriting call = {text, size_bytes, NULL};
    clear_arena(&arena);
    attempt_all(&(scope){.arena = &arena}, rewrite, &call);
    return call.written;
}

// Returns a number as the runtime spells it, once it has read it from `text`.
const char *respelled(const char *text) {
    double number = json_double(&(json){.kind = JSON_NUMBER, .text = text}, 0);
    clear_arena(&arena);
    return json_number(&(scope){.arena = &arena}, number)->text;
}

const char *digest_of(const void *content, size_t size_bytes) {
    static struct digest digest;
    digest = sha256(content, size_bytes);
    return digest.hex;
}
