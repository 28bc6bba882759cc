// Arm with SME's matrix unit, whose vectors have 64 bytes. The unit takes the products of several
// tokens, and sdot does the rest.
#include "shared/dot_products.h"

enum { STREAMS = 4, PANEL = 16 };

#include "shared/kernel_set.h"

// The unit's array holds the sums of a panel and four tiles, with a token in each row. After each
// block, the rows go through the arithmetic of add_block into `sums`, which is [16][4][16].
//
// This is assembly, because the compiler's own way into the unit calls a library that phones lack.
static __attribute__((noinline)) void multiply_in_unit(const struct product *p,
                                                       const uint8_t *const bytes[STREAMS],
                                                       size_t first_token,
                                                       float (*sums)[STREAMS * LANES]) {
    size_t size = p->matrix->block;
    size_t blocks_left = p->matrix->padded / size;
    const int8_t *x = p->x.codes + first_token * size;
    const struct rounded_block *of_tokens = p->x.blocks + first_token;
    size_t column_bytes = 0;
    size_t first_scale = 0;
    __asm__ volatile(".arch_extension sme\n"
                     "smstart\n"
                     "ptrue p0.b\n"
                     "1: zero {za}\n"
                     "mov x9, %[size]\n"
                     // Eight columns.
                     "2: ld2w {z0.s, z1.s}, p0/z, [%[x]]\n"
                     "add %[x], %[x], #128\n"
                     "add x10, %[column_bytes], #64\n"
#define EIGHT_COLUMNS(n)                                                                           \
    "ld1b {z2.b}, p0/z, [%[bytes" #n "], %[column_bytes]]\n"                                       \
    "ld1b {z3.b}, p0/z, [%[bytes" #n "], x10]\n"                                                   \
    "smopa za" #n ".s, p0/m, p0/m, z0.b, z2.b\n"                                                   \
    "smopa za" #n ".s, p0/m, p0/m, z1.b, z3.b\n"
                     EIGHT_COLUMNS(0) EIGHT_COLUMNS(1) EIGHT_COLUMNS(2) EIGHT_COLUMNS(3) //
                     "add %[column_bytes], %[column_bytes], #128\n"
                     "subs x9, x9, #8\n"
                     "b.ne 2b\n"
    // The tiles' scales go into z10 to z13.
#define LOAD_SCALES(n)                                                                             \
    "ld1h {z1" #n ".s}, p0/z, [%[tile" #n "], %[first_scale], lsl #1]\n"                           \
    "lsl z1" #n ".s, z1" #n ".s, #16\n"
                     LOAD_SCALES(0) LOAD_SCALES(1) LOAD_SCALES(2) LOAD_SCALES(3) //
                     "add %[first_scale], %[first_scale], #16\n"
                     "mov x9, %[of_tokens]\n"
                     "mov x10, %[sums]\n"
                     "mov w12, #0\n"
                     // One token.
                     "3: ld1rw {z4.s}, p0/z, [x9]\n"
#define ADD_ROW(n)                                                                                 \
    "mova z0.s, p0/m, za" #n "h.s[w12, 0]\n"                                                       \
    "scvtf z0.s, p0/m, z0.s\n"                                                                     \
    "fmul z1.s, z1" #n ".s, z4.s\n"                                                                \
    "ld1w {z2.s}, p0/z, [x10, #" #n ", mul vl]\n"                                                  \
    "fmla z2.s, p0/m, z0.s, z1.s\n"                                                                \
    "st1w {z2.s}, p0, [x10, #" #n ", mul vl]\n"
                     ADD_ROW(0) ADD_ROW(1) ADD_ROW(2) ADD_ROW(3) //
                     "add x9, x9, #8\n"
                     "add x10, x10, #256\n"
                     "add w12, w12, #1\n"
                     "cmp w12, #16\n"
                     "b.ne 3b\n"
                     "add %[x], %[x], %[other_panels]\n"
                     "add %[of_tokens], %[of_tokens], %[slots], lsl #3\n"
                     "subs %[blocks_left], %[blocks_left], #1\n"
                     "b.ne 1b\n"
                     "smstop\n"
                     : [x] "+&r"(x), [of_tokens] "+&r"(of_tokens), [blocks_left] "+&r"(blocks_left),
                       [column_bytes] "+&r"(column_bytes), [first_scale] "+&r"(first_scale)
                     : [size] "r"(size), [slots] "r"((size_t)p->x.slots), [sums] "r"(sums),
                       [other_panels] "r"((p->x.slots - PANEL) * size), [bytes0] "r"(bytes[0]),
                       [bytes1] "r"(bytes[1]), [bytes2] "r"(bytes[2]), [bytes3] "r"(bytes[3]),
                       [tile0] "r"(p->tiles[0]), [tile1] "r"(p->tiles[1]), [tile2] "r"(p->tiles[2]),
                       [tile3] "r"(p->tiles[3])
                     // Entering the unit clears every vector register.
                     : "memory", "cc", "x9", "x10", "x12", "v0", "v1", "v2", "v3", "v4", "v5", "v6",
                       "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17",
                       "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",
                       "v29", "v30", "v31");
}

// A caller further up may have left its own sums in the unit, and then says so in TPIDR2_EL0.
static bool is_unit_free(void) {
    uint64_t pending_save = 0;
    __asm__ volatile("mrs %0, S3_3_C13_C0_5" : "=r"(pending_save));
    return !pending_save;
}

static void sme_product(const struct product *p) {
    if (p->x.tokens <= TOKENS || !is_unit_free()) {
        product(p);
        return;
    }
    size_t columns = p->matrix->padded;
    const uint8_t *bytes[STREAMS];
    for (size_t n = 0; n < STREAMS; n++) {
        bytes[n] = unpacked(p->matrix, p->tiles[n], 0, columns, p->scratch + n * columns * LANES);
    }
    // The core and the unit are slow to see each other's writes, so they take one turn each.
    float(*sums)[STREAMS * LANES] = (void *)(p->scratch + columns * LANES * STREAMS);
    memset(sums, 0, p->x.slots * sizeof *sums);
    for (size_t token = 0; token < p->x.tokens; token += PANEL) {
        multiply_in_unit(p, bytes, token, sums + token);
    }
    for (size_t token = 0; token < p->x.tokens; token++) {
        for (size_t n = 0; n < STREAMS; n++) {
            store(p->outs[token] + p->channels[n], load(sums[token] + n * LANES));
        }
    }
}

const struct kernels sme_kernels = KERNELS("sme", sme_product, neon_floats);
