// From a bundle's folder to a model.
#include "../pool.h"
#include "bundle.h"
#include "sequence.h"

#ifndef BUILD
#define BUILD "unnamed"
#endif

enum { MOST_VOCABULARY = 1 << 21 };

uint32_t edgekit_api_version(void) {
    return EDGEKIT_API_VERSION;
}

const char *edgekit_build(void) {
    return BUILD;
}

static edgekit_code check_options(const edgekit_options *options, edgekit_error *error) {
    if (!is_all_zeros(options->reserved, sizeof options->reserved)) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("The options' reserved fields are not zeros. Start from {0}."));
    }
    if (options->threads > MOST_THREADS) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("There can be at most ", decimal(MOST_THREADS).digits, " threads."));
    }
    if (options->kernels && !edgekit_engine_kernels(options->kernels)) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("This CPU runs no kernels named ", options->kernels, ". Its best are ",
                          edgekit_engine_kernels(NULL), "."));
    }
    return EDGEKIT_OK;
}

static const char *warning_of(struct json manifest) {
    if (json_is_set(json_member(json_member(manifest, "source"), "random_weights"))) {
        return "This bundle has random weights: its answers mean nothing.";
    }
    if (!json_equals(json_member(json_member(manifest, "verification"), "status"), "passed")) {
        return "This bundle failed its verification and was kept anyway.";
    }
    return NULL;
}

static edgekit_code read_text_record(edgekit_model *model, const struct bundle *bundle,
                                     uint32_t context, edgekit_error *error) {
    struct json text = json_member(bundle->manifest, "text");
    edgekit_info *info = &model->info;
    uint32_t longest = 0;
    if (!json_whole(json_member(text, "vocab_size"), 1, MOST_VOCABULARY, &info->vocab_size) ||
        !json_whole(json_member(text, "chunk"), 1, INT32_MAX, &model->chunk) ||
        !json_whole(json_member(text, "max_context_length"), 1, INT32_MAX, &longest) ||
        !json_whole(json_member(text, "context_length"), 1, longest, &info->context)) {
        return bundle_lacks(bundle, "sizes in text", error);
    }
    if (context > longest) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("The context can be at most this model's ", decimal(longest).digits,
                          " tokens, not ", decimal(context).digits, "."));
    }
    info->context = context ? context : info->context;
    FOR_EACH(item, json_member(text, "stop_ids")) {
        uint32_t id = 0;
        if (info->stop_id_count == MOST_STOP_IDS || !json_whole(item, 0, INT32_MAX, &id)) {
            return bundle_lacks(bundle, "stop_ids", error);
        }
        model->stop_ids[info->stop_id_count++] = (int32_t)id;
    }
    info->stop_ids = model->stop_ids;
    info->tokenizer_path = model->tokenizer_path;
    info->warning = warning_of(bundle->manifest);
    return bundle_file(bundle, json_member(text, "tokenizer"), model->tokenizer_path, error);
}

static edgekit_code start_engine(edgekit_model *model, const struct bundle *bundle,
                                 edgekit_options options, edgekit_error *error) {
    options.threads = options.threads ? options.threads : edgekit_engine_default_threads();
    options.context = model->info.context;
    model->info.threads = options.threads;
    model->info.kernels = edgekit_engine_kernels(options.kernels);
    struct json part = bundle_part(bundle, "decode");
    model->identity = bundle_identity(bundle, part);
    return bundle_open_part(bundle, part, &options, &model->engine, error);
}

static edgekit_code reserve(edgekit_model *model, edgekit_error *error) {
    size_t vocab_size = model->info.vocab_size;
    model->state = edgekit_engine_state(model->engine, &model->state_bytes);
    model->memory_bytes = vocab_size * (sizeof(struct candidate) + 2 * sizeof(float)) +
                          model->info.context * sizeof(int32_t) + SNAPSHOTS * model->state_bytes;
    model->candidates = reserve_memory(model->memory_bytes);
    if (!model->candidates) {
        return fail(error, EDGEKIT_OUT_OF_MEMORY, WORDS("There is no memory for the model."));
    }
    model->logits = (float *)(model->candidates + vocab_size);
    model->spare_logits = model->logits + vocab_size;
    model->ids = (int32_t *)(model->spare_logits + vocab_size);
    model->snapshots = (uint8_t *)(model->ids + model->info.context);
    return EDGEKIT_OK;
}

edgekit_code edgekit_open(const char *folder, const edgekit_options *options, edgekit_model **model,
                          edgekit_error *error) {
    if (model) {
        *model = NULL;
    }
    if (!folder || !model) {
        return fail(error, EDGEKIT_BAD_ARGUMENT, WORDS("The folder or the model is NULL."));
    }
    edgekit_model *made = reserve_memory(sizeof *made);
    if (!made) {
        return fail(error, EDGEKIT_OUT_OF_MEMORY, WORDS("There is no memory for the model."));
    }
    edgekit_options chosen = options ? *options : (edgekit_options){0};
    struct bundle bundle = {0};
    edgekit_code code = check_options(&chosen, error);
    code = code ? code : bundle_open(&bundle, folder, !chosen.skip_hashes, error);
    code = code ? code : read_text_record(made, &bundle, chosen.context, error);
    code = code ? code : start_engine(made, &bundle, chosen, error);
    code = code ? code : reserve(made, error);
    bundle_close(&bundle);
    if (code) {
        edgekit_close(made);
    } else {
        *model = made;
    }
    return code;
}

void edgekit_close(edgekit_model *model) {
    if (!model) {
        return;
    }
    edgekit_engine_close(model->engine);
    if (model->candidates) {
        release_memory(model->candidates, model->memory_bytes);
    }
    release_memory(model, sizeof *model);
}

const edgekit_info *edgekit_describe(const edgekit_model *model) {
    return model ? &model->info : NULL;
}
