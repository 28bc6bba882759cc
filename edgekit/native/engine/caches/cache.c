#include "cache.h"

#include "engine/step.h"

// These give a channel's place in a panel, in elements.
static size_t key_index(struct entry entry, size_t channel) {
    size_t width = width_of(entry.sequence->weights, entry.cache);
    return (entry.slot % SEGMENT / LANES * width + channel) * LANES + entry.slot % LANES;
}

static size_t value_index(size_t slot, size_t channel) {
    return (channel / LANES * SEGMENT + slot % SEGMENT) * LANES + channel % LANES;
}

// Copies 16 elements to every sixteenth place.
static inline __attribute__((always_inline)) void spread(uint8_t *to, const uint8_t *from,
                                                         size_t size) {
    for (size_t i = 0; i < LANES; i++) {
        memcpy(to + i * LANES * size, from + i * size, size);
    }
}

void store_entry(struct entry entry, const float *key, const float *value, const float *key_scales,
                 const float *value_scales) {
    const struct weights *w = entry.sequence->weights;
    uint8_t *panel = keys_at(entry.sequence, entry.cache, entry.slot / SEGMENT, entry.head);
    if (has_scaled_cache(w)) {
        w->kernels->store_scaled(key, value, entry.cache->head_dim, panel, entry.slot % SEGMENT);
        return;
    }
    size_t size = element_bytes(w->header.cache_element);
    for (uint32_t channel = 0; channel < entry.cache->head_dim; channel += LANES) {
        uint32_t left = entry.cache->head_dim - channel;
        uint8_t some[LINE];
        w->kernels->narrow(w->header.cache_element, key + channel,
                           key_scales ? key_scales + channel : NULL, left, some);
        uint8_t *to = panel + key_index(entry, channel) * size;
        size == 2 ? spread(to, some, 2) : size == 1 ? spread(to, some, 1) : spread(to, some, 4);
        to = panel + panel_bytes(w, entry.cache) + value_index(entry.slot, channel) * size;
        w->kernels->narrow(w->header.cache_element, value + channel,
                           value_scales ? value_scales + channel : NULL, left, to);
    }
}

void store_entries(const struct step *step, const struct instruction *i, uint32_t row) {
    const struct cache *cache = step->weights->needs.caches + i->STORE.cache;
    const float *keys = place_of(step, i->a, row);
    const float *values = place_of(step, i->b, row);
    const float *scales = place_of(step, i->c, row);
    size_t channels = (size_t)cache->heads * cache->head_dim;
    for (size_t head = 0; head < cache->heads; head++) {
        struct entry entry = {step->member_of_row[row]->sequence, cache, head, slot_of(step, row)};
        size_t at = head * cache->head_dim;
        store_entry(entry, keys + at, values + at, scales ? scales + at : NULL,
                    scales ? scales + channels + at : NULL);
    }
}

float element_at(enum element element, const void *array, size_t index) {
    if (element != FLOAT16) {
        return element == INT8 ? (float)((const int8_t *)array)[index]
                               : ((const float *)array)[index];
    }
    uint32_t half = ((const uint16_t *)array)[index];
    uint32_t size = (half & 0x7FFF) << 13;
    float value = size >= 0x0F800000 ? __builtin_bit_cast(float, size | 0x7F800000)
                                     : __builtin_bit_cast(float, size) * 0x1p112F;
    return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, value) | (half & 0x8000) << 16);
}

// One head's segment of a SCALED_INT8 cache, and an entry's slot in it.
struct scaled_entry {
    int8_t *keys, *values;
    struct entry_scales *scales;
    uint32_t width, slot;
};

static struct scaled_entry scaled(struct entry entry) {
    const struct weights *w = entry.sequence->weights;
    int8_t *keys = (int8_t *)keys_at(entry.sequence, entry.cache, entry.slot / SEGMENT, entry.head);
    size_t size = panel_bytes(w, entry.cache);
    return (struct scaled_entry){keys, keys + size, (struct entry_scales *)(keys + 2 * size),
                                 width_of(w, entry.cache), entry.slot % SEGMENT};
}

// A second Hadamard turn undoes the first, but for a factor of its size.
static void load_scaled(struct entry entry, float *key, float *value) {
    struct scaled_entry at = scaled(entry);
    float turned[MOST_HEAD_DIM];
    for (size_t channel = 0; channel < at.width; channel++) {
        turned[channel] = at.keys[scaled_key_index(at.width, at.slot, channel)];
    }
    uint32_t size = turned_channels(at.width);
    struct instruction turn = {HADAMARD, at.scales->of_key[at.slot] / (float)size,
                               .HADAMARD = {size, at.width / size}};
    entry.sequence->weights->kernels->row(&turn, (struct row_operands){turned, .a = turned});
    memcpy(key, turned, entry.cache->head_dim * sizeof *key);
    for (size_t channel = 0; value && channel < entry.cache->head_dim; channel++) {
        value[channel] =
            (float)at.values[scaled_value_index(at.slot, channel)] / at.scales->inverse[at.slot];
    }
}

static void clear_scaled(struct scaled_entry at) {
    for (size_t channel = 0; channel < at.width; channel++) {
        at.keys[scaled_key_index(at.width, at.slot, channel)] = 0;
        at.values[scaled_value_index(at.slot, channel)] = 0;
    }
    at.scales->of_key[at.slot] = at.scales->exponent[at.slot] = at.scales->inverse[at.slot] = 0;
}

void load_entry(struct entry entry, float *key, float *value) {
    const struct weights *w = entry.sequence->weights;
    if (has_scaled_cache(w)) {
        load_scaled(entry, key, value);
        return;
    }
    const uint8_t *panel = keys_at(entry.sequence, entry.cache, entry.slot / SEGMENT, entry.head);
    for (size_t channel = 0; channel < entry.cache->head_dim; channel++) {
        key[channel] = element_at(w->header.cache_element, panel, key_index(entry, channel));
        if (value) {
            value[channel] =
                element_at(w->header.cache_element, panel + panel_bytes(w, entry.cache),
                           value_index(entry.slot, channel));
        }
    }
}

void clear_entry(struct entry entry) {
    const struct weights *w = entry.sequence->weights;
    if (has_scaled_cache(w)) {
        clear_scaled(scaled(entry));
        return;
    }
    uint8_t *keys = keys_at(entry.sequence, entry.cache, entry.slot / SEGMENT, entry.head);
    uint8_t *values = keys + panel_bytes(w, entry.cache);
    size_t size = element_bytes(w->header.cache_element);
    const uint8_t zeros[LINE] = {0};
    for (size_t channel = 0; channel < entry.cache->head_dim; channel += LANES) {
        uint8_t *to = keys + key_index(entry, channel) * size;
        size == 2 ? spread(to, zeros, 2) : size == 1 ? spread(to, zeros, 1) : spread(to, zeros, 4);
        memset(values + value_index(entry.slot, channel) * size, 0, LANES * size);
    }
}
