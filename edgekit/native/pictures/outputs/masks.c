#include "masks.h"

// The best class of each of the output's pixels. With one output, that is 0 for no and 1 for yes.
struct map {
    struct size size;
    uint16_t *classes;
};

// `values` has a run of so many pixels for each class in turn.
static void find_best(const float *values, size_t classes, size_t run, float *restrict highest,
                      uint16_t *restrict best) {
    memcpy(highest, values, run * sizeof *highest);
    for (size_t index = 1; index < classes; index++) {
        values += run;
        for (size_t n = 0; n < run; n++) {
            best[n] = values[n] > highest[n] ? (uint16_t)index : best[n];
            highest[n] = MAX(values[n], highest[n]);
        }
    }
}

static struct map map_of(scope *s, const struct classes *classes, const edgekit_tensor *output) {
    uint32_t axis = classes->axis;
    if (output->rank != 4 || axis < 1 || axis > 3 || output->shape[axis] != classes->count ||
        !count_of(output)) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The model's output is no map of %u classes.", classes->count);
    }
    struct size size = {output->shape[axis == 3 ? 2 : 3], output->shape[axis == 1 ? 2 : 1]};
    size_t area = (size_t)size.width * size.height;
    uint16_t *best = NEW_ARRAY(s, uint16_t, area);
    if (classes->count == 1) {
        float threshold = classes->scoring == SIGMOID ? 0 : 0.5F;
        for (size_t n = 0; n < area; n++) {
            best[n] = classes->scoring == SOFTMAX || output->values[n] > threshold;
        }
        return (struct map){size, best};
    }
    size_t run = axis == 1 ? area : axis == 2 ? size.width : 1;
    float *highest = NEW_ARRAY(s, float, run);
    for (size_t first = 0; first < area; first += run) {
        find_best(output->values + first * classes->count, classes->count, run, highest,
                  best + first);
    }
    return (struct map){size, best};
}

static const char *label_in_mask(const struct classes *classes, uint32_t index) {
    if (classes->count > 1) {
        return NULL;
    }
    const char *own = json_text(json_at(classes->labels, 0));
    return !index ? "background" : own ? own : "foreground";
}

static json *shares_of(scope *s, const struct classes *classes, const uint32_t *pixels,
                       uint32_t count, struct size size) {
    struct ranking ranking = {.most = count};
    for (uint32_t n = 0; n < count; n++) {
        if (pixels[n]) {
            offer(s, &ranking, (struct ranked){(float)pixels[n], 0, n});
        }
    }
    settle_ranking(&ranking);
    json *predictions = json_array(s);
    for (size_t n = 0; n < ranking.best.count; n++) {
        uint32_t index = ranking.best.items[n].column;
        json *share = json_number(s, pixels[index] / ((double)size.width * size.height));
        json_push(s, predictions,
                  prediction_of(s, classes, (int32_t)index, label_in_mask(classes, index), share));
    }
    return predictions;
}

json *draw_mask(scope *s, const struct classes *classes, const edgekit_tensor *output,
                struct size size, uint8_t *mask) {
    struct map map = map_of(s, classes, output);
    struct side across =
        scaled_side(s, NEAREST, map.size.width, size.width, (struct stretch){0, size.width});
    struct side down =
        scaled_side(s, NEAREST, map.size.height, size.height, (struct stretch){0, size.height});
    uint32_t count = MAX(classes->count, 2);
    uint32_t *pixels = NEW_ARRAY(s, uint32_t, count);
    size_t step = mask_bytes_of(classes);
    size_t row_bytes = size.width * step;
    for (uint32_t y = 0, end = 0; y < size.height; y = end) {
        while (end < size.height && down.taps[end].first == down.taps[y].first) {
            end++; // These rows are equal.
        }
        const uint16_t *row = map.classes + (size_t)down.taps[y].first * map.size.width;
        for (size_t x = 0; x < size.width; x++) {
            uint16_t index = row[across.taps[x].first];
            pixels[index] += end - y;
            if (mask && step == 1) {
                mask[y * row_bytes + x] = (uint8_t)index;
            } else if (mask) {
                memcpy(mask + y * row_bytes + x * step, &index, sizeof index);
            }
        }
        for (size_t copy = y + 1; mask && copy < end; copy++) {
            memcpy(mask + copy * row_bytes, mask + y * row_bytes, row_bytes);
        }
    }
    return shares_of(s, classes, pixels, count, size);
}
