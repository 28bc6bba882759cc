// The calls with which an app runs its own loop over token ids.
#include "calls.h"
#include "session/session.h"

static struct decoder *decoder_if_any(const edgekit_model *model) {
    return model && model->session ? model->session->prefixes.decoder : NULL;
}

uint32_t edgekit_length(const edgekit_model *model) {
    const struct decoder *decoder = decoder_if_any(model);
    return decoder ? (uint32_t)decoder->tokens.count : 0;
}

const int32_t *edgekit_ids(const edgekit_model *model) {
    const struct decoder *decoder = decoder_if_any(model);
    return decoder ? decoder->tokens.ids : NULL;
}

const float *edgekit_logits(const edgekit_model *model) {
    const struct decoder *decoder = decoder_if_any(model);
    const struct session *session = decoder ? model->session : NULL;
    bool has_logits = session && session->has_logits && session->logits_version == decoder->version;
    return has_logits ? session->logits : NULL;
}

struct sequence_edit {
    edgekit_model *model;
    const int32_t *ids;
    uint32_t count;
};

static void extend(scope *s, void *context) {
    const struct sequence_edit *call = context;
    if (!call->model || !call->ids || !call->count) {
        refuse(s, "This needs a model and at least one id.");
    }
    const struct decoder *decoder = decoder_of(s, call->model);
    size_t length = decoder->tokens.count;
    if (call->count > decoder->capacity - length) {
        fail(s, EDGEKIT_CONTEXT_FULL, "%zu tokens do not fit in the context of %zu.",
             length + call->count, decoder->capacity);
    }
    edgekit_work work = {.kind = "logits",
                         .output = call->model->session->spare_logits,
                         .output_count = decoder->vocab_size};
    run_request(s, call->model, work,
                JSON_OBJECT_OF(s, {"ids", json_of_ids(s, call->ids, call->count)},
                               {"keep", json_integer(s, (int64_t)length)}));
}

edgekit_code edgekit_extend(edgekit_model *model, const int32_t *ids, uint32_t count,
                            edgekit_error *error) {
    uint32_t length = edgekit_length(model);
    bool had_logits = edgekit_logits(model) != NULL;
    edgekit_code code = api_call(error, extend, &(struct sequence_edit){model, ids, count});
    struct decoder *decoder = decoder_if_any(model);
    if (!decoder) {
        return code;
    }
    struct session *session = model->session;
    if (code) {
        truncate_decoder(decoder, MIN(length, decoder->tokens.count));
    } else {
        float *computed = session->spare_logits;
        session->spare_logits = session->logits;
        session->logits = computed;
    }
    session->has_logits = !code || had_logits;
    session->logits_version = decoder->version;
    return code;
}

static void go_back(scope *s, void *context) {
    const struct sequence_edit *call = context;
    require(s, call->model, "model");
    struct decoder *decoder = decoder_of(s, call->model);
    if (call->count > decoder->tokens.count) {
        refuse(s, "A sequence of %zu tokens cannot be truncated to %u.", decoder->tokens.count,
               call->count);
    }
    truncate_decoder(decoder, call->count);
    call->model->session->owner = 0;
}

edgekit_code edgekit_truncate(edgekit_model *model, uint32_t length, edgekit_error *error) {
    return api_call(error, go_back, &(struct sequence_edit){model, .count = length});
}

static struct sampling checked_sampling(scope *s, const edgekit_sampling *given) {
    float penalty = given->repetition_penalty;
    require_zeros(s, given->reserved, sizeof given->reserved, "sampling");
    if (!(given->temperature >= 0) || __builtin_isinf(given->temperature)) {
        refuse(s, "The temperature must be 0 or more.");
    }
    if (!(given->top_p >= 0 && given->top_p <= 1) || !(given->min_p >= 0 && given->min_p <= 1)) {
        refuse(s, "top_p and min_p must be from 0 to 1.");
    }
    if (penalty != 0 && !(penalty >= 1e-6F && penalty <= 1e6F)) {
        refuse(s, "The repetition penalty must be 0, or from 1e-6 to 1e6.");
    }
    return (struct sampling){
        .repetition_penalty = penalty != 0 ? penalty : 1,
        .temperature = given->temperature,
        .top_k = given->top_k,
        .top_p = given->top_p != 0 ? given->top_p : 1,
        .min_p = given->min_p,
    };
}

struct drawing {
    edgekit_model *model;
    edgekit_sampling *sampling;
    int32_t *token;
};

static void draw(scope *s, void *context) {
    const struct drawing *call = context;
    require(s, call->model, "model");
    require(s, call->token, "token");
    const struct decoder *decoder = decoder_of(s, call->model);
    const float *logits = edgekit_logits(call->model);
    if (!logits) {
        refuse(s, "There are no logits yet. Extend the sequence first.");
    }
    struct sampling sampling = checked_sampling(s, call->sampling);
    struct sampler *sampler = call->model->session->sampler;
    id_list seen = {.items = decoder->tokens.ids, .count = decoder->tokens.count};
    load_logits(sampler, logits, &sampling, &seen, seen.count, NULL);
    uint64_t random = random_at(call->sampling->random_state, 0);
    *call->token = draw_token(s, sampler, &sampling, random);
    call->sampling->random_state = sampling.temperature > 0 ? random : call->sampling->random_state;
}

edgekit_code edgekit_sample(edgekit_model *model, edgekit_sampling *sampling, int32_t *token,
                            edgekit_error *error) {
    edgekit_sampling greedy = {0};
    uint64_t floats = use_ieee_floats();
    edgekit_code code =
        api_call(error, draw, &(struct drawing){model, sampling ? sampling : &greedy, token});
    restore_floats(floats);
    return code;
}

struct state_call {
    edgekit_model *model;
    edgekit_work work;
};

static void run_state_job(scope *s, void *context) {
    const struct state_call *call = context;
    run_request(s, call->model, call->work, json_object(s));
}

edgekit_code edgekit_save_state(edgekit_model *model, const char *path, edgekit_error *error) {
    return api_call(error, run_state_job,
                    &(struct state_call){model, {.kind = "save_state", .path = path}});
}

edgekit_code edgekit_load_state(edgekit_model *model, const char *path, edgekit_error *error) {
    return api_call(error, run_state_job,
                    &(struct state_call){model, {.kind = "load_state", .path = path}});
}
