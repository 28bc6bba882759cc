// Checking a program before anything runs. A file is untrusted, and the interpreter checks no more.
#include "model.h"

enum {
    MOST_INSTRUCTIONS = 1 << 18,
    MOST_CHUNK = 1 << 13,
    MOST_WIDTH = 1 << 21, // No product of three such sizes overflows 64 bits.
    MOST_BLOCK = 1 << 15, // A block's integer sum fits in 32 bits.
    MOST_CACHES = 1 << 10,
    MOST_HEADS = 1 << 10,
    MOST_HEAD_DIM = 1 << 12,
};

// The floats that an instruction uses of each operand. 0 means that it has no such operand.
struct extents {
    uint64_t out, a, b, c;
};

struct checker {
    const struct header *header;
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
    int is_integer = bits >= 4 && bits <= 8 && block && block % LANES == 0 && block <= MOST_BLOCK;
    if (!(is_integer || bits == 32) || !is_constant(i->b, LANES)) {
        return 0;
    }
    struct matrix m = matrix_at(NULL, i->size);
    return round_up(m.rows, LANES) / LANES * m.tile_bytes / sizeof(float);
}

static int recurrence_extents(const struct instruction *i, struct extents *e) {
    uint64_t heads = i->size[0];
    uint64_t keys = (uint64_t)i->size[1] * i->size[2];
    uint64_t values = heads * i->size[3];
    *e = (struct extents){values, 2 * keys + values, 3 * heads, values * i->size[2]};
    return keys && values && heads % i->size[1] == 0 && i->out.space == IN_ROW &&
           i->c.space == IN_STATE;
}

// Returns 0 if the sizes make no sense for this kind of instruction.
static int find_extents(const struct header *h, const struct instruction *i, struct extents *e) {
    uint64_t n0 = i->size[0];
    uint64_t n1 = i->size[1];
    uint64_t n2 = i->size[2];
    uint64_t entries = (uint64_t)h->kv_heads * h->head_dim;
    uint64_t scales = h->cache_element == INT8 ? 2 * entries : 0;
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
        *e = (struct extents){0, entries, entries, scales};
        return n0 < h->caches;
    case PRODUCT:
        *e = (struct extents){n1, n0, matrix_floats(i), i->c.space == NOWHERE ? 0 : n1};
        return e->b && i->a.space == IN_ROW;
    case ATTEND:
        *e = (struct extents){n1 * h->head_dim, n1 * h->head_dim, i->b.space != NOWHERE, scales};
        return n0 < h->caches && n1 && n1 <= MOST_HEADS && n1 % h->kv_heads == 0;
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
    if (!find_extents(checker->header, i, &extents)) {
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

const char *check_instructions(const struct header *header, const struct instruction *instructions,
                               size_t file_bytes, struct needs *needs) {
    struct checker checker = {header, file_bytes / sizeof(float), 0};
    *needs = (struct needs){.vocabulary = INT32_MAX};
    for (const struct instruction *i = instructions; i < instructions + header->instructions; i++) {
        const char *fault = fault_of(&checker, i);
        if (fault) {
            return fault;
        }
        checker.has_selected |= i->kind == SELECT;
        if (i->kind == PRODUCT && i->size[2] < 32) {
            uint32_t padded = matrix_at(NULL, i->size).padded;
            needs->columns = padded > needs->columns ? padded : needs->columns;
        } else if (i->kind == ATTEND && i->size[1] > needs->heads) {
            needs->heads = i->size[1];
        } else if (i->kind == LOOK_UP && i->size[1] < needs->vocabulary) {
            needs->vocabulary = i->size[1];
        }
    }
    return checker.has_selected ? NULL : "it has no output";
}
