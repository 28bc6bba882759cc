// A host of vision models. An input is the bytes of `struct choices`, and then a JSON array of a
// manifest, a kind of job, its request, and the shapes of the graph's outputs.
#include "harness.h"
#include "pictures/levels.h"
#include "text/crate.h"

// Larger numbers would only take longer.
enum { MOST_FLOATS = 1 << 16, MOST_NUMBER = 128 };

struct choices {
    uint8_t width, height, gap, format, quarter_turns, range, missing_bytes, has_chroma;
    uint8_t chroma_stride, pixel_stride, takes_plain_c, seed;
};

struct text_crate *edgekit_text_open(const char *tokenizer, size_t size_bytes) {
    (void)tokenizer, (void)size_bytes;
    return NULL;
}

void edgekit_text_close(struct text_crate *crate) {
    (void)crate;
}

static bool is_small(const json *value) {
    FOR_EACH(item, value) {
        if (!is_small(item)) {
            return false;
        }
    }
    double number = json_double(value, 0);
    return number <= MOST_NUMBER || number > MOST_SIDE;
}

// Each buffer is a block of its own, whose end the sanitizer knows.
static const uint8_t *noise(scope *s, size_t size_bytes, uint32_t *state) {
    uint8_t *bytes = allocate(s, size_bytes, 1);
    for (size_t n = 0; n < size_bytes; n++) {
        *state = *state * 1664525 + 1013904223;
        bytes[n] = *state >> 30 ? (uint8_t)(*state >> 16) : 0;
    }
    return bytes;
}

static void check(scope *s, void *picture) {
    check_picture(s, picture);
}

// Finds the least size that the library accepts, so that any read past it is a finding.
static void shrink(scope *s, edgekit_picture *picture, uint64_t *size_bytes) {
    for (uint64_t step = *size_bytes / 2; step; step /= 2) {
        *size_bytes -= step;
        *size_bytes += attempt(s, check, picture).code ? step : 0;
    }
}

static edgekit_picture picture_of(scope *s, struct choices choices, uint32_t *state) {
    edgekit_picture picture = {
        .pixels = (const uint8_t *)"",
        .size_bytes = 1 << 18,
        .width = choices.width % MOST_NUMBER,
        .height = choices.height % MOST_NUMBER,
        .format = choices.format % 7,
        .rotation = 90 * (choices.quarter_turns % 5),
        .range = choices.range % 3,
    };
    picture.stride =
        choices.gap ? picture.width * pixel_bytes(picture.format) + choices.gap - 2 : 0;
    if (choices.has_chroma % 2) {
        edgekit_chroma *chroma = NEW(s, edgekit_chroma);
        *chroma = (edgekit_chroma){picture.pixels, picture.pixels, 1 << 15, choices.chroma_stride,
                                   choices.pixel_stride % 4};
        picture.chroma = chroma;
        shrink(s, &picture, &chroma->size_bytes);
        chroma->u = noise(s, chroma->size_bytes, state);
        chroma->v = noise(s, chroma->size_bytes, state);
    }
    shrink(s, &picture, &picture.size_bytes);
    picture.size_bytes -= MIN(choices.missing_bytes, picture.size_bytes);
    picture.pixels = noise(s, picture.size_bytes, state);
    return picture;
}

static edgekit_tensors outputs_of(scope *s, const json *shapes, uint32_t *state) {
    edgekit_tensor *tensors = NEW_ARRAY(s, edgekit_tensor, json_count(shapes));
    FOR_EACH(shape, shapes) {
        edgekit_tensor *tensor = &tensors[shape_at];
        tensor->rank = (uint32_t)MIN(json_count(shape), COUNT_OF(tensor->shape));
        for (size_t axis = 0; axis < tensor->rank; axis++) {
            int64_t size = 1;
            json_whole(json_at(shape, axis), 0, MOST_NUMBER, &size);
            tensor->shape[axis] = (uint32_t)size;
        }
        size_t count = count_of(tensor);
        if (count > MOST_FLOATS) {
            refuse(s, "The output is too large for a quick run.");
        }
        float *values = NEW_ARRAY(s, float, count);
        const uint8_t *bytes = noise(s, count, state);
        for (size_t n = 0; n < count; n++) {
            values[n] = bytes[n] == 255 ? 3e38F : bytes[n] == 254 ? -3e38F : bytes[n] / 200.0F;
        }
        tensor->values = values;
    }
    return (edgekit_tensors){tensors, json_count(shapes)};
}

static void close_model(void *model) {
    edgekit_close(model);
}

static void free_job(void *job) {
    edgekit_free_job(job);
}

// Returns the result, or NULL after a failure.
static const char *hosted(scope *s, edgekit_model *model, const edgekit_work *work) {
    edgekit_job *job = NULL;
    edgekit_error error = {0};
    edgekit_event event = {.kind = EDGEKIT_PAUSE};
    edgekit_start(model, work, &job, &error);
    defer(s, free_job, job);
    for (size_t steps = 0; !error.code && event.kind != EDGEKIT_DONE && steps < 200; steps++) {
        if (!edgekit_step(job, &event, &error) && event.kind == EDGEKIT_COMPUTE) {
            volatile float last = event.call.floats[event.call.float_count - 1];
            (void)last;
            edgekit_answer_tensors(job, work->tensors, &error);
        }
    }
    EXPECT(!error.code || ends_with(error.message, "."));
    return !error.code && event.kind == EDGEKIT_DONE ? event.text : NULL;
}

void fuzz(scope *s, const uint8_t *data, size_t size) {
    struct choices choices;
    if (size < sizeof choices) {
        return;
    }
    memcpy(&choices, data, sizeof choices);
    const json *given = json_read(s, (const char *)data + sizeof choices, size - sizeof choices,
                                  (struct json_rules){.name = "The input"});
    if (!is_small(given)) {
        return;
    }
    edgekit_host host = {.manifest = json_write(s, json_at(given, 0))};
    edgekit_options options = {1, .kernels = choices.takes_plain_c % 2 ? "plain" : NULL,
                               .host = &host};
    edgekit_model *model = NULL;
    if (edgekit_open(".", &options, &model, NULL)) {
        return;
    }
    defer(s, close_model, model);
    uint32_t state = choices.seed;
    edgekit_picture picture = picture_of(s, choices, &state);
    edgekit_tensors outputs = outputs_of(s, json_at(given, 3), &state);
    const edgekit_info *info = edgekit_describe(model);
    size_t scale = MAX(info->scale, 1);
    size_t result_bytes = info->mask_bytes ? info->mask_bytes : info->scale ? 4 : CHANNELS;
    result_bytes *= scale * scale * picture.width * picture.height;
    edgekit_work work = {
        .kind = json_text(json_at(given, 1)),
        .request = json_write(s, json_at(given, 2)),
        .pictures = &picture,
        .picture_count = 1,
        .output = NEW_ARRAY(s, float, MOST_FLOATS),
        .output_count = MOST_FLOATS,
        .bytes = allocate(s, result_bytes, 1),
        .byte_count = result_bytes,
        .tensors = &outputs,
    };
    const char *first = hosted(s, model, &work);
    const char *again = hosted(s, model, &work); // This one finds the taps of the first.
    EXPECT(first == again || equal(first, again));
}
