// Loading a bundle for a job.
#include "runner.h"

#include <stdlib.h>

struct tokens no_tokens(const edgekit_model *model) {
    uint32_t room = edgekit_describe(model)->context;
    return (struct tokens){allocated(room, sizeof(int32_t)), 0, room};
}

int append_ids(struct tokens *tokens, struct json ids) {
    FOR_EACH(item, ids) {
        uint32_t id = 0;
        if (!json_whole(item, 0, INT32_MAX, &id)) {
            give_up(BAD_INPUT, NULL, "A list of token ids holds something else.");
        }
        if (tokens->count == tokens->room) {
            return 0;
        }
        tokens->ids[tokens->count++] = (int32_t)id;
    }
    return 1;
}

// Returns a context that holds the job's tokens, or 0 for the bundle's own.
static uint32_t context_for(const struct job *job, struct json text) {
    uint32_t own = 0;
    uint32_t longest = UINT32_MAX;
    uint32_t needed = job->prompt_tokens + job->new_tokens;
    json_whole(json_member(text, "context_length"), 0, UINT32_MAX, &own);
    json_whole(json_member(text, "max_context_length"), 0, UINT32_MAX, &longest);
    if (job->workload == CONVERSATION || job->workload == CHECK || needed <= own) {
        return 0;
    }
    if (needed > longest) {
        give_up(BAD_INPUT, NULL,
                "%u prompt tokens and %u new ones do not fit this model's context of %u. "
                "Ask for fewer.",
                job->prompt_tokens, job->new_tokens, longest);
    }
    return needed;
}

// Returns the number of values in the first of some ports, or 0 if its shape is unusable.
static uint64_t size_of_port(struct json ports) {
    uint64_t count = 1;
    FOR_EACH(item, json_member(json_first(ports), "shape")) {
        uint32_t size = 0;
        json_whole(item, 1, INT32_MAX, &size);
        count = count * size > INT32_MAX ? 0 : count * size;
    }
    return count;
}

static struct encoder open_encoder(const struct bundle *bundle, edgekit_options options) {
    struct encoder encoder = {.call.tokens = 1};
    struct json part = bundle_part(bundle, "encode_tile");
    if (!part.at) {
        return encoder;
    }
    char patches[16];
    edgekit_error error;
    struct edgekit_call *call = &encoder.call;
    struct json outputs = json_member(part, "outputs");
    json_text(json_member(json_member(part, "settings"), "tokens"), patches, sizeof patches);
    json_whole(json_first(json_member(json_first(outputs), "shape")), 1, INT32_MAX, &call->rows);
    options.context = (uint32_t)strtoul(patches, NULL, 10);
    expect(bundle_open_part(bundle, part, &options, &encoder.engine, &error), &error);
    // The time does not depend on what the tile shows.
    call->float_count = size_of_port(json_member(part, "inputs"));
    call->floats = allocated(call->float_count + 1, sizeof(float));
    call->output_count = size_of_port(outputs);
    call->output = allocated(call->output_count + 1, sizeof(float));
    return encoder;
}

void load_work(struct work *work, const struct bundle *bundle) {
    edgekit_error error;
    edgekit_options options = {
        .threads = work->job->threads,
        .context = context_for(work->job, json_member(bundle->manifest, "text")),
        .kernels = getenv("EDGEKIT_KERNELS"),
        .skip_hashes = 1,
    };
    expect(edgekit_open(work->job->bundle, &options, &work->model, &error), &error);
    options.threads = edgekit_describe(work->model)->threads;
    work->encoder = open_encoder(bundle, options);
    work->prompt = no_tokens(work->model);
    work->held = no_tokens(work->model);
}

void close_work(struct work *work) {
    edgekit_close(work->model);
    edgekit_engine_close(work->encoder.engine);
    free((void *)work->encoder.call.floats);
    free(work->encoder.call.output);
    free(work->prompt.ids);
    free(work->held.ids);
}
