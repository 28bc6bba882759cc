// The call that gives vectors.
#include "calls.h"

struct embedding_call {
    edgekit_model *model;
    const char *const *texts;
    uint32_t count;
    const char *prompt_name;
    float *vectors;
};

static void embed(scope *s, void *context) {
    const struct embedding_call *call = context;
    require(s, call->model, "model");
    require(s, call->count ? (const void *)call->texts : call, "array of texts");
    json *texts = json_array(s);
    for (uint32_t n = 0; n < call->count; n++) {
        require_utf8(s, call->texts[n], format(s, "text at index %u", n));
        json_push(s, texts, json_string(s, call->texts[n]));
    }
    edgekit_work work = {
        .kind = "embed",
        .output = call->vectors,
        .output_count = (uint64_t)call->count * call->model->info.embedding_size,
    };
    run_request(
        s, call->model, work,
        JSON_OBJECT_OF(s, {"texts", texts}, {"prompt_name", json_string(s, call->prompt_name)}));
}

edgekit_code edgekit_embed(edgekit_model *model, const char *const *texts, uint32_t count,
                           const char *prompt_name, float *vectors, edgekit_error *error) {
    return api_call(error, embed,
                    &(struct embedding_call){model, texts, count, prompt_name, vectors});
}
