// Choosing the kernels for this CPU. A set is used only after it has given the bits of plain C.
#include "kernels.h"
#include "platform/platform.h"

enum { COLUMNS = 64, TOKENS = 5, WIDTH = 32 };

struct trial {
    _Alignas(LINE) uint8_t tile[LINE + COLUMNS * LANES], scratch[COLUMNS * LANES];
    _Alignas(LINE) uint16_t cache[SEGMENT * WIDTH];
    float x[TOKENS][COLUMNS];
    int8_t codes[TOKENS + SPARE_TOKENS][COLUMNS];
    struct rounded_block blocks[TOKENS + SPARE_TOKENS][COLUMNS / STRIP];
    float out[TOKENS + SPARE_TOKENS][COLUMNS];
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

// Runs each kind of kernel on fixed numbers, and hashes all that they give.
static uint64_t fingerprint(const struct kernels *k) {
    uint64_t callers_floats = use_ieee_floats();
    struct trial t = {0};
    fill(&t);
    uint64_t hash = 0;
    float *out = (float *)t.out;
    for (uint32_t bits = 2; bits <= 8; bits += bits == 2 ? 2 : 1) {
        struct matrix m = matrix_at(t.tile, (uint32_t[]){COLUMNS, LANES, bits, STRIP});
        for (size_t token = 0; token < TOKENS; token++) {
            k->round(&m, t.x[token], t.codes[token], t.blocks[token]);
        }
        struct rounded x = {(int8_t *)t.codes, (void *)t.blocks, COLUMNS, COLUMNS / STRIP};
        k->product(&m, t.tile, x, TOKENS, out, t.scratch);
        hash = hashed(hash, out, (size_t)TOKENS * LANES);
        if (k->decode) { // Decoding must give the first token's sums again.
            k->decode(&m, (const uint8_t *[]){t.tile}, 1, x, out);
        }
        hash = hashed(hash, out, LANES);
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
    struct segment segment = {t.x[0], t.cache, t.cache, FLOAT16,  WIDTH,
                              WIDTH,  2,       {0, 3},  {20, 21}, 5.0F};
    k->attend(&segment, out);
    k->merge(out, out + LANES + WIDTH, WIDTH);
    restore_floats(callers_floats);
    return hashed(hashed(hash, out, 2), out + LANES, WIDTH);
}

const struct kernels *choose_kernels(const char *name) {
    const struct {
        const struct kernels *kernels;
        uint32_t needs;
    } best_first[] = {
#if defined(PORTABLE) // It has only the plain kernels.
#elif defined(__x86_64__)
        {&avx512_vnni_kernels, HAS_AVX2 | HAS_AVX512_VNNI},
        {&avx2_kernels, HAS_AVX2},
#elif defined(__aarch64__)
        {&neon_i8mm_kernels, HAS_DOTPROD | HAS_I8MM},
        {&neon_dotprod_kernels, HAS_DOTPROD},
        {&neon_kernels, 0},
#endif
        {&plain_kernels, 0},
    };
    uint32_t features = cpu_features();
    uint64_t right = fingerprint(&plain_kernels);
    for (size_t i = 0; i < sizeof best_first / sizeof *best_first; i++) {
        const struct kernels *kernels = best_first[i].kernels;
        int may_use = !(best_first[i].needs & ~features) && (!name || !strcmp(name, kernels->name));
        if (may_use && fingerprint(kernels) == right) {
            return kernels;
        }
    }
    return NULL;
}

const char *kernels_named(const char *wanted) {
    const struct kernels *kernels = choose_kernels(wanted);
    return kernels ? kernels->name : NULL;
}
