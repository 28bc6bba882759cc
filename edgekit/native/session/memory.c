// A language model's peak memory, predicted from its manifest, and caches that fit a budget.
#include "bundle/shapes.h"
#include "cache/snapshots.h"
#include "engine/kernels/kernels.h"
#include "settings.h"

enum { TOKENIZER_PER_FILE_BYTE = 17, LIVE_ACTIVATIONS = 4, BYTES_TO_SAMPLE_A_TOKEN = 32 };
enum { BYTES_PER_BLOCK = 16 }; // A block's scale as loaded, and the kernel's scale and sums.
enum { FEWEST_SLOTS = 64, FEWEST_DRAFT_SLOTS = 256 };
// The share of a budget that is left for the error of the prediction.
static const double SPARE = 0.05;
static const double UNKNOWN = -1;

static double number_in(const json *record, const char *key) {
    return json_double(json_get(record, key), 0);
}

static double file_bytes(const struct bundle *bundle, const json *name) {
    return number_in(json_get(json_get(bundle->manifest, "files"), json_text(name)), "size_bytes");
}

static struct shapes shapes_in(scope *s, const struct bundle *bundle) {
    return shapes_of(s, json_get(bundle->manifest, "text"));
}

// Returns what one head keeps of one token.
static double entry_bytes_in(const struct shapes *shapes, struct cache_shape cache) {
    return shapes->is_scaled ? 2.0 * cache_width(SCALED_INT8, cache.head_dim) +
                                   (double)sizeof(struct entry_scales) / SEGMENT
                             : 2.0 * cache.head_dim * shapes->element_bytes;
}

// A window layer on the CPU engine keeps only so many tokens, unless the cache evicts.
static double cache_bytes(const struct shapes *shapes, uint32_t tokens, bool evicts) {
    double bytes = 0;
    for (size_t n = 0; n < shapes->caches.count; n++) {
        struct cache_shape cache = shapes->caches.items[n];
        uint32_t kept = evicts || !cache.slots ? tokens : MIN(tokens, cache.slots);
        bytes += entry_bytes_in(shapes, cache) * cache.heads * kept;
    }
    return bytes;
}

// Returns how many of the wanted tokens fit.
static uint32_t tokens_within(double free_bytes, const struct shapes *shapes, uint32_t wanted,
                              bool evicts) {
    uint32_t fitting = 0;
    for (uint32_t step = 1U << 30; step; step /= 2) {
        bool fits =
            fitting + step <= wanted && cache_bytes(shapes, fitting + step, evicts) <= free_bytes;
        fitting += fits ? step : 0;
    }
    return fitting;
}

static double side_of(const json *layer, size_t side) {
    return json_double(json_at(json_get(layer, "shape"), side), 0);
}

static double bytes_of_codes(const json *layer) {
    return side_of(layer, 0) * (side_of(layer, 1) + number_in(layer, "padding")) *
           number_in(layer, "bits") / 8;
}

// ONNX Runtime packs a copy of each matrix, and reads the embedding from its file.
static double packed_bytes(scope *s, const json *layers) {
    double total = 0;
    double tied_embedding = 0;
    bool has_embedding = false;
    FOR_EACH(layer, layers) {
        const char *name = text_in(s, layer, "name");
        total += bytes_of_codes(layer);
        has_embedding |= equal(name, "embedding");
        tied_embedding = equal(name, "head") ? bytes_of_codes(layer) : tied_embedding;
        if (!starts_with(name, "embedding")) {
            double block = number_in(layer, "block_size");
            double blocks = block ? side_of(layer, 1) / block : 0;
            double hot = (double)json_count(json_get(layer, "hot_channels"));
            total += side_of(layer, 0) * (BYTES_PER_BLOCK * blocks + sizeof(float) * hot);
        }
    }
    return total + (has_embedding ? 0 : tied_embedding);
}

static double activation_bytes(scope *s, const json *manifest) {
    double widest = 0;
    FOR_EACH(layer, json_get(manifest, "layers")) {
        if (json_count(json_get(layer, "outputs")) &&
            starts_with(text_in(s, layer, "name"), "layers.")) {
            widest = MAX(widest, side_of(layer, 0));
        }
    }
    double chunk = number_in(json_get(manifest, "text"), "chunk");
    return sizeof(float) * LIVE_ACTIVATIONS * chunk * widest;
}

static double states_bytes(scope *s, const struct bundle *bundle) {
    uint64_t state_bytes = shapes_in(s, bundle).state_bytes;
    return (double)state_bytes * (double)(1 + most_snapshots(state_bytes));
}

// Returns all but the KV cache and the tokenizer, or UNKNOWN.
static double model_bytes(scope *s, const struct bundle *bundle) {
    const json *parts = json_get(bundle->manifest, "parts");
    const json *part = json_at(parts, 0);
    const char *runtime = json_text(json_get(part, "runtime"));
    if (json_count(parts) != 1 || !equal(json_text(json_get(part, "processor")), "cpu") ||
        !IS_AMONG(runtime, "edgekit", "onnxruntime")) {
        return UNKNOWN;
    }
    double states = states_bytes(s, bundle);
    double activations = activation_bytes(s, bundle->manifest);
    if (equal(runtime, "edgekit")) { // The engine maps its file, and copies nothing.
        return file_bytes(bundle, json_at(json_get(part, "files"), 0)) + activations / 2 + states;
    }
    return packed_bytes(s, json_get(bundle->manifest, "layers")) + activations + states;
}

static double tokenizer_bytes(const struct bundle *bundle) {
    const json *name = json_get(json_get(bundle->manifest, "text"), "tokenizer");
    return TOKENIZER_PER_FILE_BYTE * file_bytes(bundle, name);
}

static uint64_t whole_bytes(double bytes) {
    return bytes > 0 ? (uint64_t)MIN(bytes, 0x1p62) : 0;
}

edgekit_memory predicted_memory(scope *s, const struct bundle *bundle, const struct bundle *draft,
                                const struct settings *settings) {
    struct shapes shapes = shapes_in(s, bundle);
    double cache = cache_bytes(&shapes, settings->slots, settings->evicts);
    double own = model_bytes(s, bundle);
    double drafts = settings->draft_slots ? model_bytes(s, draft) : 0;
    if (settings->draft_slots) {
        shapes = shapes_in(s, draft);
        cache += cache_bytes(&shapes, settings->draft_slots, true);
    }
    double peak =
        own + drafts + tokenizer_bytes(bundle) + cache + MAX(settings->prefix_memory_bytes, 0);
    return (edgekit_memory){
        .context = settings->context,
        .kv_cache_bytes = whole_bytes(cache),
        .peak_bytes = own == UNKNOWN || drafts == UNKNOWN ? 0 : whole_bytes(peak),
    };
}

uint32_t sequences_within(scope *s, const struct bundle *bundle, const struct bundle *draft,
                          const struct settings *settings, double bytes, double host_bytes) {
    edgekit_memory first = predicted_memory(s, bundle, draft, settings);
    double vocab_size = number_in(json_get(bundle->manifest, "text"), "vocab_size");
    double each = (double)first.kv_cache_bytes + states_bytes(s, bundle) +
                  (settings->draft_slots ? states_bytes(s, draft) : 0) +
                  BYTES_TO_SAMPLE_A_TOKEN * vocab_size;
    double more = (bytes * (1 - SPARE) - host_bytes - (double)first.peak_bytes) / MAX(each, 1);
    return 1 + (uint32_t)MIN(whole_bytes(more), (uint64_t)MOST_CALLS);
}

static double known_bytes(scope *s, const struct bundle *bundle) {
    double bytes = model_bytes(s, bundle);
    if (bytes == UNKNOWN) {
        refuse(s,
               "`memory_budget=` needs the memory of %s, and edgekit predicts memory only for cpu "
               "and onnx bundles without pictures. Set `context=` or `kv_budget=` instead.",
               bundle->folder);
    }
    return bytes;
}

void fit_to_budget(scope *s, struct settings *settings, const struct bundle *bundle,
                   const struct bundle *draft, double budget_bytes, double host_bytes) {
    struct shapes shapes = shapes_in(s, bundle);
    double fixed = known_bytes(s, bundle) + tokenizer_bytes(bundle) + host_bytes;
    double free_bytes = budget_bytes * (1 - SPARE) - fixed;
    uint32_t wanted = settings->slots;
    uint32_t fewest = MIN(wanted, (uint32_t)FEWEST_SLOTS);
    settings->slots = tokens_within(free_bytes, &shapes, wanted, settings->evicts);
    if (settings->slots < fewest) {
        double least = (fixed + cache_bytes(&shapes, fewest, settings->evicts)) / (1 - SPARE);
        refuse(s,
               "%s needs a memory budget of %s MB or more, and was given %s MB. Use fewer bits or "
               "a smaller model.",
               bundle->folder, with_commas(s, whole_bytes(least / 1e6) + 1),
               with_commas(s, whole_bytes(budget_bytes / 1e6 + 0.5)));
    }
    string_list lines = {0};
    if (settings->slots < wanted) {
        PUSH(s, &lines,
             format(s, "The memory budget holds %s of %s tokens.", with_commas(s, settings->slots),
                    with_commas(s, wanted)));
    }
    if (settings->draft_slots) {
        free_bytes -=
            cache_bytes(&shapes, settings->slots, settings->evicts) + known_bytes(s, draft);
        shapes = shapes_in(s, draft);
        fewest = MIN(settings->draft_slots, (uint32_t)FEWEST_DRAFT_SLOTS);
        settings->draft_slots = tokens_within(free_bytes, &shapes, settings->draft_slots, true);
        if (settings->draft_slots < fewest) {
            settings->draft_slots = 0;
            PUSH(s, &lines,
                 "The memory budget leaves no room for the draft, so it is not used. A smaller "
                 "`context=` or `kv_budget=` would make some.");
        }
    }
    settings->notice = lines.count ? joined(s, &lines, "\n") : NULL;
}
