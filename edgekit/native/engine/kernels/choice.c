// Choosing the kernels for this CPU. A set is used only after it has given the bits of plain C.
#include "platform/platform.h"
#include "race.h"

#include <stdatomic.h>

enum { COLUMNS = 64, TOKENS = 5, WIDTH = 32 };

struct trial {
    _Alignas(LINE) uint8_t tile[LINE + COLUMNS * LANES];
    _Alignas(LINE) uint8_t scratch[MOST_STREAMS * (COLUMNS + sizeof(float) * MOST_PANEL) * LANES];
    _Alignas(LINE)
        uint16_t cache[(size_t)SEGMENT * WIDTH + sizeof(struct entry_scales) / sizeof(uint16_t)];
    _Alignas(LINE) int8_t codes[MOST_PANEL * COLUMNS];
    struct rounded_block blocks[MOST_PANEL * COLUMNS / STRIP];
    float x[TOKENS][COLUMNS], out[TOKENS][COLUMNS];
};

static uint32_t next_random(uint32_t *state) {
    *state = *state * 1664525U + 1013904223U;
    return *state >> 16;
}

static uint64_t hashed(uint64_t hash, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hash = (hash ^ __builtin_bit_cast(uint32_t, values[i])) * 1099511628211U;
    }
    return hash;
}

static void fill(struct trial *t) {
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof t->tile; i++) {
        t->tile[i] = i < LINE && i % 2 ? 0x3C : (uint8_t)next_random(&state); // Scales near 0.01.
    }
    for (size_t i = 0; i < (size_t)SEGMENT * WIDTH; i++) {
        t->cache[i] = (uint16_t)(next_random(&state) & 0x87FF) | 0x3000;
    }
    for (size_t i = 0; i < (size_t)TOKENS * COLUMNS; i++) {
        t->x[i / COLUMNS][i % COLUMNS] = (float)next_random(&state) / 8192 - 4;
    }
}

static uint64_t with_product(uint64_t hash, const struct kernels *k, struct trial *t, uint32_t bits,
                             uint32_t tokens) {
    struct matrix m = matrix_at(t->tile, (uint32_t[]){COLUMNS, LANES, bits, STRIP});
    float *outs[TOKENS];
    struct product p = {&m, .x = {t->codes, t->blocks, tokens, slots_for(k, tokens)}, .outs = outs,
                        .scratch = t->scratch};
    for (size_t n = 0; n < k->streams; n++) {
        p.tiles[n] = t->tile;
        p.channels[n] = n * LANES;
    }
    for (size_t token = 0; token < tokens; token++) {
        k->round(&m, t->x[token], &p.x, token);
        outs[token] = t->out[token];
    }
    k->product(&p);
    for (size_t token = 0; token < tokens; token++) {
        hash = hashed(hash, outs[token] + p.channels[token % k->streams], LANES);
    }
    return hash;
}

static uint64_t with_attention(uint64_t hash, const struct kernels *k, struct trial *t,
                               enum element element) {
    struct segment s = {t->x[0], t->cache, t->cache, element, WIDTH,
                        WIDTH,   2,        {0, 1},   {4, 5},  5.0F};
    float *out = (float *)t->out;
    if (element == SCALED_INT8) {
        for (size_t slot = 0; slot < TOKENS; slot++) {
            k->store_scaled(t->x[slot], t->x[slot] + WIDTH, WIDTH, (uint8_t *)t->cache, slot);
            k->round_query(t->x[slot] + 1, WIDTH, 0.1F, t->codes, slot);
        }
        s.queries = t->codes;
        s.values = (uint8_t *)t->cache + (size_t)SEGMENT * WIDTH;
    }
    (element == SCALED_INT8 ? k->attend_scaled : k->attend)(&s, out);
    k->merge(out, out + LANES + WIDTH, 0, WIDTH, 1);
    return hashed(hashed(hash, out, 2), out + LANES, WIDTH);
}

// The tile's codes are made to fit in pairs, and the floats of `x` serve as terms and as taps.
static uint64_t with_pixels(uint64_t hash, const struct pixel_kernels *k, struct trial *t) {
    for (size_t i = 0; i < sizeof t->tile; i++) {
        t->tile[i] = (uint8_t)(t->tile[i] % 128 - 64);
    }
    float *x = (float *)t->x;
    float *out = (float *)t->out;
    int32_t sums[LANES] = {0};
    for (size_t i = 0; i < (size_t)COLUMNS * LANES; i++) {
        sums[i % LINE / GROUP] += (int8_t)t->tile[i];
    }
    float terms[TERMS][LANES];
    memcpy(terms, x, sizeof terms);
    memcpy(terms[TERM_WHOLE_SUM], sums, sizeof sums);
    struct squad squad = {.columns = COLUMNS};
    size_t places[SQUAD];
    for (size_t n = 0; n < SQUAD; n++) {
        squad.x[n] = x + n * LANES;
        places[n] = n * LANES;
    }
    struct squad_scales scales;
    struct bounds bounds = {1, 0, -1e9F, 1e9F};
    k->round_squad(&squad, t->codes, &scales);
    k->multiply(&(struct pixel_product){SQUAD, COLUMNS, 1, .bounds = bounds, (float *)t->tile,
                                        *terms, .codes = t->codes, &scales, .out = out,
                                        .places = places});
    hash = hashed(hash, out, (size_t)SQUAD * LANES);
    k->floats->filter(&(struct filtering){squad.x, x, out, .out_x_floats = LANES, .out_height = 1,
                                          2, 3, 3, 1, 1, 1, 1, .bounds = bounds});
    return hashed(hash, out, (size_t)2 * LANES);
}

// Runs each kind of kernel on fixed numbers, and hashes all that they give.
static uint64_t fingerprint(const struct kernels *k) {
    uint64_t callers_floats = use_ieee_floats();
    struct trial t = {0};
    fill(&t);
    uint64_t hash = 0;
    float *out = (float *)t.out;
    for (uint32_t bits = 2; bits <= 8; bits++) {
        hash = with_product(with_product(hash, k, &t, bits, TOKENS), k, &t, bits, 1);
    }
    for (uint32_t kind = RMS_NORM; kind <= TANH; kind++) {
        struct instruction instruction = {.kind = kind, .number = 0.01F, .size = {COLUMNS - 3, 1}};
        k->row(&instruction, (struct row_operands){out, t.x[0], t.x[1], t.x[2]});
        hash = hashed(hash, out, COLUMNS - 3);
    }
    k->row(&(struct instruction){.kind = GATES, .size = {LANES, 1}},
           (struct row_operands){out, t.x[0], t.x[1], NULL});
    hash = hashed(hash, out, (size_t)3 * LANES);
    k->recur(&(struct recurrence){t.x[3], t.x[0], t.x[1], t.x[2], out, 3, LANES, 1, 0.9F, 0.7F, 0});
    hash = hashed(hash, out, LANES);
    hash = with_attention(with_attention(hash, k, &t, FLOAT16), k, &t, SCALED_INT8);
    hash = with_pixels(hash, &k->pixels, &t);
    restore_floats(callers_floats);
    return hash;
}

// Returns the named set, or the first that needs no race.
static const struct kernels *proven_kernels(const char *name) {
    const struct {
        const struct kernels *kernels;
        uint32_t needs;
    } best_first[] = {
#if defined(PORTABLE) // It has only the plain kernels.
#elif defined(__x86_64__)
        {&avx512_vnni_kernels, HAS_AVX2 | HAS_AVX512_VNNI},
        {&avx_vnni_kernels, HAS_AVX2 | HAS_AVX_VNNI},
        {&avx2_kernels, HAS_AVX2},
#elif defined(__aarch64__)
        {&neon_i8mm_kernels, HAS_DOTPROD | HAS_I8MM},
        {&neon_dotprod_kernels, HAS_DOTPROD},
        {&neon_kernels, 0},
        {&sme_kernels, HAS_DOTPROD | HAS_SME},
#endif
        {&plain_kernels, 0},
    };
    uint32_t features = cpu_features();
    for (size_t i = 0; i < sizeof best_first / sizeof *best_first; i++) {
        const struct kernels *kernels = best_first[i].kernels;
        int may_use = !(best_first[i].needs & ~features) && (!name || !strcmp(name, kernels->name));
        if (may_use && fingerprint(kernels) == fingerprint(&plain_kernels)) {
            return kernels;
        }
    }
    return NULL;
}

// Whether a matrix unit pays depends on its speed with floats, and on how many cores share it. The
// race is run once in a process.
const struct kernels *choose_kernels(const char *name) {
    static const struct kernels *_Atomic best;
    if (name) {
        return proven_kernels(name);
    }
    if (!best) {
        const struct kernels *usual = proven_kernels(NULL);
        const struct kernels *unit = proven_kernels("sme");
        const struct kernels *none = NULL;
        atomic_compare_exchange_strong(&best, &none, unit && wins_race(unit, usual) ? unit : usual);
    }
    return best;
}

const char *kernels_named(const char *wanted) {
    const struct kernels *kernels = choose_kernels(wanted);
    return kernels ? kernels->name : NULL;
}
