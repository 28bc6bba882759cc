// Checking a program before anything runs. A file is untrusted, and the interpreter checks no more.
#include "model.h"

enum {
    MOST_INSTRUCTIONS = 1 << 18,
    MOST_CHUNK = 1 << 13,
    MOST_WIDTH = 1 << 21, // No product of three such sizes overflows 64 bits.
    MOST_BLOCK = 1 << 15, // A block's integer sum fits in 32 bits.
    MOST_HEADS = 1 << 10,
    MOST_HEAD_DIM = 1 << 12,
};

// The floats that an instruction uses of each operand. 0 means that it has no such operand.
struct extents {
    uint64_t out, a, b, c;
};

struct checker {
    const struct header *header;
    struct needs *needs;
    uint64_t file_floats;
    int has_selected;
};

const char *check_header(const struct header *h, size_t file_bytes) {
    if (h->magic != MAGIC) {
        return "it is not a program of edgekit's engine";
    }
    if (h->arithmetic != ARITHMETIC) {
        return "it needs another version of the engine's arithmetic. Upgrade edgekit";
    }
    if (h->instructions > MOST_INSTRUCTIONS || h->instructions_at > file_bytes ||
        h->instructions * sizeof(struct instruction) > file_bytes - h->instructions_at) {
        return "its instructions do not fit in it";
    }
    if (!h->chunk || h->chunk > MOST_CHUNK || h->row_floats > MOST_WIDTH ||
        h->output_floats > MOST_WIDTH || h->caches > MOST_CACHES || h->cache_element > INT8 ||
        !h->kv_heads || h->kv_heads > MOST_HEADS || !h->head_dim || h->head_dim > MOST_HEAD_DIM) {
        return "a size in its header is out of range";
    }
    return NULL;
}

static int fits(const struct checker *checker, struct operand operand, uint64_t floats) {
    const struct header *header = checker->header;
    uint64_t room = 0;
    if (!floats) {
        return operand.space == NOWHERE;
    }
    if (operand.space == IN_ROW) {
        room = header->row_floats;
    } else if (operand.space == IN_FILE) {
        room = checker->file_floats;
        floats += (uint64_t)operand.stride * (header->chunk - 1);
    } else if (operand.space == IN_OUTPUT && checker->has_selected) {
        room = header->output_floats;
    } else if (operand.space == IN_STATE) {
        room = header->state_floats;
    }
    return operand.offset <= room && floats <= room - operand.offset;
}

static int is_constant(struct operand operand, uint64_t alignment) {
    return operand.space == IN_FILE && !operand.stride && operand.offset % alignment == 0;
}

// Returns the floats that a matrix takes in the file, or 0 if there is no such format.
static uint64_t matrix_floats(const struct instruction *i) {
    uint32_t bits = i->size[2];
    uint32_t block = i->size[3];
    int is_known = bits == 2 || (bits >= 4 && bits <= 8);
    int is_integer = is_known && block && block % LANES == 0 && block <= MOST_BLOCK;
    if (!(is_integer || bits == 32) || !is_constant(i->b, LANES)) {
        return 0;
    }
    struct matrix m = matrix_at(NULL, i->size);
    return tile_count(&m) * m.tile_bytes / sizeof(float);
}

static int recurrence_extents(const struct instruction *i, struct extents *e) {
    uint64_t heads = i->size[0];
    uint64_t keys = (uint64_t)i->size[1] * i->size[2];
    uint64_t values = heads * i->size[3];
    *e = (struct extents){values, 2 * keys + values, 3 * heads, values * i->size[2]};
    return keys && values && heads % i->size[1] == 0 && i->out.space == IN_ROW &&
           i->c.space == IN_STATE;
}

static int expert_extents(const struct instruction *i, struct extents *e) {
    uint64_t experts = i->size[4];
    uint64_t chosen = i->size[5];
    if (experts > MOST_EXPERTS || !chosen || chosen > MOST_CHOSEN) {
        return 0;
    }
    *e = (struct extents){chosen * i->size[1], chosen * i->size[0], experts * matrix_floats(i),
                          chosen};
    return e->b && i->a.space == IN_ROW && i->c.space == IN_ROW;
}

static uint64_t scale_floats(const struct header *h, const struct cache *cache) {
    return h->cache_element == INT8 ? (uint64_t)2 * cache->heads * cache->head_dim : 0;
}

// The first STORE into a cache gives it its shape. A ring cannot be filled again beside a
// recurrent state, which would see the tokens twice.
static int store_extents(const struct checker *checker, const struct instruction *i,
                         struct extents *e) {
    const struct header *h = checker->header;
    struct cache *cache = checker->needs->caches + i->size[0];
    struct cache given = {.heads = i->size[1] ? i->size[1] : h->kv_heads,
                          .head_dim = i->size[2] ? i->size[2] : h->head_dim,
                          .slots = i->size[3]};
    *cache = cache->heads ? *cache : given;
    uint64_t entries = (uint64_t)cache->heads * cache->head_dim;
    *e = (struct extents){0, entries, entries, scale_floats(h, cache)};
    return cache->heads == given.heads && cache->head_dim == given.head_dim &&
           given.heads <= MOST_HEADS && given.head_dim <= MOST_HEAD_DIM &&
           given.slots % SEGMENT == 0 && !(given.slots && h->state_floats);
}

static int attention_extents(const struct checker *checker, const struct instruction *i,
                             struct extents *e) {
    const struct cache *cache = checker->needs->caches + i->size[0];
    uint32_t heads = i->size[1];
    uint32_t window = i->size[2];
    uint64_t width = (uint64_t)heads * cache->head_dim;
    *e =
        (struct extents){width, width, i->b.space != NOWHERE, scale_floats(checker->header, cache)};
    return width && heads <= MOST_HEADS && heads % cache->heads == 0 &&
           (!cache->slots || (window && window + checker->header->chunk <= cache->slots));
}

// Returns 0 if the sizes make no sense for this kind of instruction.
static int find_extents(const struct checker *checker, const struct instruction *i,
                        struct extents *e) {
    const struct header *h = checker->header;
    uint64_t n0 = i->size[0];
    uint64_t n1 = i->size[1];
    uint64_t n2 = i->size[2];
    switch (i->kind) {
    case RMS_NORM:
        *e = (struct extents){n0 * n1, n0 * n1, n0, 0};
        return n0 && n1;
    case LAYER_NORM:
        *e = (struct extents){n0, n0, n0, n0};
        return n0 > 0;
    case ADD:
    case MULTIPLY:
        *e = (struct extents){n0, n0, n0, 0};
        return n0 > 0;
    case SCALE:
    case SILU:
    case GELU:
    case TANH:
    case RELU2:
    case GELU_ERF:
        *e = (struct extents){n0, n0, 0, 0};
        return n0 > 0;
    case MIX:
        *e = (struct extents){n0 * n2, n0 * n1, n1 * n2, 0};
        return n0 && n1 && n2;
    case ROTATE:
        *e = (struct extents){n0 * n1, n0 * n1, 2 * n2, 0};
        return n1 && n2 && 2 * n2 <= n0;
    case ANGLES:
        *e = (struct extents){2 * n0, 2 * n0, 2 * n0, 0};
        return n0 && is_constant(i->a, 2) && is_constant(i->b, 2);
    case LOOK_UP:
        *e = (struct extents){n0, 0, matrix_floats(i), 0};
        return e->b > 0;
    case EMBEDDINGS:
        *e = (struct extents){n0, 0, 0, 0};
        return n0 > 0;
    case STORE:
        return n0 < h->caches && store_extents(checker, i, e);
    case PRODUCT:
        *e = (struct extents){n1, n0, matrix_floats(i), i->c.space == NOWHERE ? 0 : n1};
        return e->b && i->a.space == IN_ROW;
    case ATTEND:
        return n0 < h->caches && attention_extents(checker, i, e);
    case CONVOLVE:
        *e = (struct extents){n0, n0, n0 * n1, n0 * (n1 - 1)};
        return n0 && n1 && (n1 == 1 || i->c.space == IN_STATE);
    case GATHER:
        *e = (struct extents){n0, n2, n1, n0};
        return n0 && n1 && n1 <= h->chunk && i->out.space == IN_ROW && is_constant(i->b, 1) &&
               is_constant(i->c, 1) && (!e->a || i->a.space == IN_ROW);
    case GATES:
        *e = (struct extents){3 * n0, n0 * (1 + n1), 3 * n0, 0};
        return n0 && n1 <= 1;
    case RECUR:
        return recurrence_extents(i, e);
    case CHOOSE:
        *e = (struct extents){2 * n1, n0, n0, 0};
        return n1 && n1 <= n0 && n0 <= MOST_EXPERTS && n2 <= NORMALISED_SIGMOID;
    case EXPERTS:
        return expert_extents(i, e);
    default:
        *e = (struct extents){0};
        return i->kind == SELECT;
    }
}

static const char *fault_of(const struct checker *checker, const struct instruction *i) {
    for (size_t n = 0; n < sizeof i->size / sizeof *i->size; n++) {
        if (i->size[n] > MOST_WIDTH) {
            return "an instruction has a size that is out of range";
        }
    }
    struct extents extents;
    if (!find_extents(checker, i, &extents)) {
        return "an instruction is unknown, or its sizes do not fit together";
    }
    if (checker->has_selected && (i->kind == SELECT || i->kind == GATHER)) {
        return "its tokens change after the output's were selected";
    }
    if (i->out.space == IN_FILE || !fits(checker, i->out, extents.out) ||
        !fits(checker, i->a, extents.a) || !fits(checker, i->b, extents.b) ||
        !fits(checker, i->c, extents.c)) {
        return "an instruction reaches outside its memory";
    }
    return NULL;
}

static void raise_to(uint32_t *most, uint32_t size) {
    *most = size > *most ? size : *most;
}

static void lower_to(uint32_t *least, uint32_t size) {
    *least = size < *least ? size : *least;
}

static void add_needs(struct needs *needs, const struct instruction *i) {
    if ((i->kind == PRODUCT || i->kind == EXPERTS) && i->size[2] < 32) {
        raise_to(&needs->columns, matrix_at(NULL, i->size).padded);
    }
    if (i->kind == EXPERTS) {
        raise_to(&needs->chosen, i->size[5]);
    } else if (i->kind == LOOK_UP) {
        lower_to(&needs->vocabulary, i->size[1]);
    } else if (i->kind == ATTEND) {
        const struct cache *cache = needs->caches + i->size[0];
        raise_to(&needs->heads, i->size[1]);
        raise_to(&needs->head_dim, cache->head_dim);
        if (cache->slots) {
            lower_to(&needs->ring_slots, cache->slots);
            lower_to(&needs->ring_slack, cache->slots - i->size[2]);
        }
    }
}

// `needs` must be zeros.
const char *check_instructions(const struct header *header, const struct instruction *instructions,
                               size_t file_bytes, struct needs *needs) {
    struct checker checker = {header, needs, file_bytes / sizeof(float), 0};
    needs->vocabulary = needs->ring_slots = needs->ring_slack = INT32_MAX;
    needs->chosen = 1;
    for (const struct instruction *i = instructions; i < instructions + header->instructions; i++) {
        const char *fault = fault_of(&checker, i);
        if (fault) {
            return fault;
        }
        checker.has_selected |= i->kind == SELECT;
        add_needs(needs, i);
    }
    return checker.has_selected ? NULL : "it has no output";
}
