// The calls that take or give text.
#include "calls.h"

edgekit_code edgekit_chat(edgekit_model *model, const char *request,
                          int (*on_chunk)(const char *chunk, void *context), void *context,
                          const char **reply, edgekit_error *error) {
    edgekit_work work = {.kind = "chat", .request = request};
    return edgekit_run(model, &work, on_chunk, context, reply, error);
}

struct tokenizing {
    edgekit_model *model;
    const char *text;
    const int32_t *ids;
    uint32_t count;
    // The caller gave a place for all that it gets.
    bool has_places;
};

static void run_tokenize(scope *s, void *context) {
    struct tokenizing *call = context;
    require(s, call->has_places ? call : NULL, "place for the ids");
    require_utf8(s, call->text, "text");
    const json *result = run_request(s, call->model, (edgekit_work){.kind = "tokenize"},
                                     JSON_OBJECT_OF(s, {"text", json_string(s, call->text)}));
    id_list ids = {0};
    RESERVE(s, &ids, json_count(json_get(result, "ids")));
    FOR_EACH(id, json_get(result, "ids")) {
        PUSH(s, &ids, (int32_t)json_double(id, 0));
    }
    call->ids = ids.items;
    call->count = (uint32_t)ids.count;
}

edgekit_code edgekit_tokenize(edgekit_model *model, const char *text, const int32_t **ids,
                              uint32_t *count, edgekit_error *error) {
    struct tokenizing call = {model, text, .has_places = ids && count};
    edgekit_code code = returning_call(model, error, run_tokenize, &call);
    if (ids && count) {
        *ids = call.ids;
        *count = call.count;
    }
    return code;
}

static void run_detokenize(scope *s, void *context) {
    struct tokenizing *call = context;
    require(s, call->has_places ? call : NULL, "place for the text");
    require(s, call->count ? (const void *)call->ids : call, "array of ids");
    const json *request = JSON_OBJECT_OF(s, {"ids", json_of_ids(s, call->ids, call->count)});
    const json *result = run_request(s, call->model, (edgekit_work){.kind = "detokenize"}, request);
    // A C string cannot hold U+0000.
    call->text = replaced(s, text_in(s, result, "text"), NUL_CHARACTER, REPLACEMENT_CHARACTER);
}

edgekit_code edgekit_detokenize(edgekit_model *model, const int32_t *ids, uint32_t count,
                                const char **text, edgekit_error *error) {
    struct tokenizing call = {model, .ids = ids, .count = count, .has_places = text != NULL};
    edgekit_code code = returning_call(model, error, run_detokenize, &call);
    if (text) {
        *text = call.text;
    }
    return code;
}

struct getting {
    const char *text, *path;
    char *out;
    uint64_t room, length;
};

static const json *at_path(scope *s, const json *value, const char *path) {
    while (*path) {
        const char *key = first_bytes(s, path, strcspn(path, "."));
        path += strlen(key) + (path[strlen(key)] == '.');
        bool is_index = json_is(value, JSON_ARRAY) && *key && !key[strspn(key, "0123456789")];
        value =
            is_index ? json_at(value, (size_t)MIN(strtod(key, NULL), 1e15)) : json_get(value, key);
    }
    return value;
}

static void get(scope *s, void *context) {
    struct getting *call = context;
    const json *whole =
        json_read(s, call->text, strlen(call->text), (struct json_rules){.name = ""});
    const json *value = at_path(s, whole, call->path);
    const char *text = !json_is_given(value) ? ""
                       : json_text(value)
                           ? replaced(s, value->text, NUL_CHARACTER, REPLACEMENT_CHARACTER)
                           : json_write(s, value);
    call->length = strlen(text);
    if (call->room) {
        size_t fitting = MIN(call->length, call->room - 1);
        memcpy(call->out, text, fitting);
        call->out[fitting] = 0;
    }
}

uint64_t edgekit_json_get(const char *text, const char *path, char *out, uint64_t room) {
    struct getting call = {text, path, out, out ? room : 0, 0};
    if (call.room) {
        *out = 0;
    }
    if (text && path) {
        api_call(NULL, get, &call);
    }
    return call.length;
}
