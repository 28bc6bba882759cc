#include "levels.h"

#include "bundle/bundle.h"

const struct levels *levels_in(scope *s, const json *record, bool takes_bytes) {
    enum { RGB, BGR, GREY };
    size_t order = CHOICE_IN(s, record, "channels", "rgb", "bgr", "grey");
    struct levels *levels = NEW(s, struct levels);
    levels->channels = order == GREY ? 1 : CHANNELS;
    levels->is_bgr = order == BGR;
    levels->is_planar = !CHOICE_IN(s, record, "layout", "nchw", "nhwc");
    for (size_t colour = 0; colour < levels->channels; colour++) {
        size_t channel = channel_of(levels, colour);
        const json *given = json_at(json_get(record, "mean"), channel);
        float mean = levels->mean[channel] = (float)json_double(given, 0);
        float std = (float)json_double(json_at(json_get(record, "std"), channel), 0);
        levels->std[channel] = std;
        if (!json_is(given, JSON_NUMBER) || std <= 0 || !__builtin_isfinite(mean + std)) {
            lacks_key(s, "mean and std");
        }
        for (size_t level = 0; level < 256; level++) { // Each step rounds, as in NumPy's float32.
            float value = ((float)level / 255 - mean) / std;
            levels->values[colour][level] = takes_bytes ? (float)level : value;
        }
    }
    return levels;
}

edgekit_tensor picture_tensor(const struct levels *levels, const float *floats, struct size size) {
    return levels->is_planar
               ? (edgekit_tensor){floats, 4, {1, levels->channels, size.height, size.width}}
               : (edgekit_tensor){floats, 4, {1, size.height, size.width, levels->channels}};
}

// NOLINTNEXTLINE(readability-non-const-parameter): the canvas writes them.
struct canvas tensor_canvas(const struct levels *levels, float *floats, struct size size) {
    struct canvas canvas = {
        .floats = floats,
        .values = levels->values,
        .across = levels->is_planar ? 1 : levels->channels,
        .is_grey = levels->channels == 1,
    };
    canvas.down = canvas.across * size.width;
    size_t apart = levels->is_planar ? (size_t)size.width * size.height : 1;
    for (size_t colour = 0; colour < CHANNELS; colour++) {
        canvas.starts[colour] = channel_of(levels, colour) * apart;
    }
    return canvas;
}
