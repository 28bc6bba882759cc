#include "check.h"

enum {
    MOST_ENTRIES = 1 << 20, // Of each table.
    MOST_SIZE = 1 << 30,
    MOST_WINDOW = 64,
    MOST_PADDING = MOST_WINDOW * MOST_WINDOW,
    MOST_INTEGER_COLUMNS = 1 << 16, // An integer sum fits in 32 bits.
};

static const char OUT_OF_RANGE[] = "a size in it is out of range";
static const char UNFIT_INPUTS[] = "it does not take inputs of these shapes";

const char *read_tables(const uint8_t *file, size_t file_bytes, struct tables *t) {
    struct graph_header *h = &t->header;
    memcpy(h, file, sizeof *h);
    if (h->magic != GRAPH_MAGIC) {
        return "it is not a graph's program of edgekit's engine";
    }
    if (h->arithmetic != GRAPH_ARITHMETIC) {
        return "it needs another version of the engine's arithmetic. Upgrade edgekit";
    }
    if ((h->buffers | h->inputs | h->outputs | h->instructions | h->formulas | h->patches) >=
            MOST_ENTRIES ||
        h->buffers <= FILE_BUFFER || !h->inputs || !h->outputs) {
        return OUT_OF_RANGE;
    }
    size_t ports = (size_t)h->inputs + h->outputs;
    uint64_t size_bytes = ports * sizeof(struct port) +
                          h->instructions * sizeof(struct graph_instruction) +
                          h->formulas * sizeof(struct formula) + h->patches * sizeof(struct patch) +
                          (uint64_t)h->names_bytes;
    if (h->tables_at > file_bytes || size_bytes > file_bytes - h->tables_at) {
        return "its tables do not fit in it";
    }
    t->ports =
        calloc(1, (size_t)size_bytes + 1); // The last name has an end, whatever the file has.
    if (!t->ports) {
        return OUT_OF_MEMORY;
    }
    memcpy(t->ports, file + h->tables_at, (size_t)size_bytes);
    t->instructions = (struct graph_instruction *)(t->ports + ports);
    t->formulas = (const struct formula *)(t->instructions + h->instructions);
    t->patches = (const struct patch *)(t->formulas + h->formulas);
    t->names = (const char *)(t->patches + h->patches);
    return NULL;
}

// ---- Open sizes ----

static bool evaluate(struct formula f, const int32_t *earlier, uint32_t count,
                     edgekit_tensors inputs, int64_t *value) {
    uint32_t a = (uint32_t)f.a;
    uint32_t b = (uint32_t)f.b;
    if (f.kind == NUMBER) {
        *value = f.a;
        return true;
    }
    if (f.kind == SIZE_OF_INPUT) {
        bool exists = a < inputs.count && b < MIN(inputs.items[a].rank, (uint32_t)MOST_RANK);
        *value = exists ? inputs.items[a].shape[b] : 0;
        return exists;
    }
    if (a >= count || b >= count) {
        return false;
    }
    int64_t one = earlier[a];
    int64_t other = earlier[b];
    if (f.kind == FLOOR_OVER && other > 0) {
        *value = one / other - (one % other < 0);
        return true;
    }
    *value = f.kind == TIMES ? one * other : one + other;
    return f.kind == PLUS || f.kind == TIMES || (f.kind == MUST_EQUAL && one == other);
}

static bool patch_words(struct tables *t, edgekit_tensors inputs, int32_t *values) {
    for (uint32_t n = 0; n < t->header.formulas; n++) {
        int64_t value = 0;
        if (!evaluate(t->formulas[n], values, n, inputs, &value) || value != (int32_t)value) {
            return false;
        }
        values[n] = (int32_t)value;
    }
    size_t words = (size_t)((const char *)t->formulas - (char *)t->ports) / sizeof(int32_t);
    for (const struct patch *patch = t->patches; patch < t->patches + t->header.patches; patch++) {
        if (patch->word >= words || patch->formula >= t->header.formulas) {
            return false;
        }
        memcpy((int32_t *)t->ports + patch->word, values + patch->formula, sizeof(int32_t));
    }
    return true;
}

const char *settle_sizes(struct tables *t, edgekit_tensors inputs) {
    int32_t *values = calloc((size_t)t->header.formulas + 1, sizeof *values);
    if (!values) {
        return OUT_OF_MEMORY;
    }
    bool fits = patch_words(t, inputs, values);
    free(values);
    return fits ? NULL : UNFIT_INPUTS;
}

// ---- The words of the table ----

// VECTORS have their channels side by side, and are read and written in whole vectors. So are
// LANES_OR_SCALARS if their channels happen to lie so. LINES are aligned vectors in the file, which
// follow each other along the axis before the last.
enum layout { ABSENT, OF_VECTORS, OF_LANES_OR_SCALARS, OF_LINES };

struct view_rule {
    enum layout layout;
    uint64_t shape[AXES];
    bool is_written;
};

struct signature {
    bool keeps_rule;
    struct view_rule operands[MOST_OPERANDS];
};

static struct view_rule written(struct view_rule rule) {
    rule.is_written = true;
    return rule;
}

#define VECTORS(...) ((struct view_rule){OF_VECTORS, {__VA_ARGS__}, false})
#define LANES_OR_SCALARS(...) ((struct view_rule){OF_LANES_OR_SCALARS, {__VA_ARGS__}, false})
#define LINES(...) ((struct view_rule){OF_LINES, {__VA_ARGS__}, false})
#define WRITTEN written
#define WHEN(condition, rule) ((condition) ? (rule) : (struct view_rule){.layout = ABSENT})
#define GIVEN(operand) (own->operand.buffer != NO_BUFFER)
#define STRIDE(operand, axis) (own->operand.stride[axis])
#define TILES_FOR(channels) (((channels) + LANES - 1) / LANES)
#define LINES_FOR(columns) (TILES_FOR(columns) * (LANES / GROUP))
#define COLUMNS (window_y * window_x * channels)
#define IS_SMALL(size) ((size) - 1 < MOST_WINDOW)
#define HAS_SMALL_WINDOW                                                                           \
    (IS_SMALL(window_y) && IS_SMALL(window_x) && IS_SMALL(stride_y) && IS_SMALL(stride_x) &&       \
     IS_SMALL(dilation_y) && IS_SMALL(dilation_x))

// Each row becomes a function, in which the instruction's sizes have their names.
#define SIZE(name) __attribute__((unused)) const uint64_t name = *size++;
#define TEN(a, b, c, d, e, f, g, h, i, j, ...)                                                     \
    SIZE(a) SIZE(b) SIZE(c) SIZE(d) SIZE(e) SIZE(f) SIZE(g) SIZE(h) SIZE(i) SIZE(j)
#define AFTER_TEN(a, b, c, d, e, f, g, h, i, j, ...) TEN(__VA_ARGS__)
#define TWENTY(...) TEN(__VA_ARGS__) AFTER_TEN(__VA_ARGS__)
#define SIZES(...)                                                                                 \
    TWENTY(__VA_ARGS__, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, )
#define OPERATION(kind, computing, sizes, operands, rule, ...)                                     \
    static struct signature signature_of_##kind(const struct graph_instruction *i) {               \
        __attribute__((unused)) const struct kind##_fields *own = &i->kind;                        \
        const uint32_t *size = i->size;                                                            \
        SIZES sizes return (struct signature){rule, {__VA_ARGS__}};                                \
    }
#include "operations.h"

static struct signature signature_of(const struct graph_instruction *i) {
    switch (i->kind) {
#define OPERATION(kind, ...)                                                                       \
    case kind:                                                                                     \
        return signature_of_##kind(i);
#include "operations.h"
    default:
        return (struct signature){.keeps_rule = false};
    }
}

// ---- Views and buffers ----

static bool has_layout(struct view view, enum layout layout) {
    bool is_dense = view.stride[AXES - 1] == 1;
    if (layout != OF_LINES) {
        return is_dense || layout == OF_LANES_OR_SCALARS;
    }
    uint32_t places = view.offset | view.stride[0] | view.stride[1] | view.stride[2];
    return is_dense && view.buffer == FILE_BUFFER && view.stride[3] == LANES && places % LANES == 0;
}

// Returns where a view ends in its buffer, or 0 if it is empty or has too many values.
static uint64_t end_of(struct view view, struct view_rule rule) {
    uint64_t values = 1;
    uint64_t last = view.offset;
    for (size_t axis = 0; axis < AXES; axis++) {
        uint64_t size = rule.shape[axis];
        values *= size;
        if (!size || size > MOST_SIZE || values > MOST_SIZE) {
            return 0;
        }
        bool is_rounded_up = axis == AXES - 1 && view.stride[axis] == 1;
        last += ((is_rounded_up ? round_up((size_t)size, LANES) : size) - 1) * view.stride[axis];
    }
    return last + 1;
}

static const char *measure_view(const struct tables *t, struct view view, struct view_rule rule,
                                struct buffer *buffers) {
    if ((rule.layout == ABSENT) != (view.buffer == NO_BUFFER) || view.buffer >= t->header.buffers) {
        return "an instruction has the wrong operands";
    }
    if (rule.layout == ABSENT) {
        return NULL;
    }
    uint64_t end = end_of(view, rule);
    if (!end || !has_layout(view, rule.layout)) {
        return "an operand has a shape or a layout that its instruction cannot take";
    }
    struct buffer *buffer = buffers + view.buffer;
    buffer->floats = MAX(buffer->floats, end);
    buffer->is_written |= rule.is_written;
    return NULL;
}

uint64_t floats_in(const struct port *port) {
    uint64_t floats = port->rank <= MOST_RANK;
    for (size_t axis = 0; floats && axis < port->rank; axis++) {
        floats *= port->shape[axis];
        floats = floats > MOST_SIZE ? 0 : floats;
    }
    return floats;
}

static const char *measure_instruction(const struct tables *t, const struct graph_instruction *i,
                                       struct buffer *buffers) {
    for (size_t n = 0; n < MOST_SIZES; n++) {
        if (i->size[n] > MOST_SIZE) {
            return OUT_OF_RANGE;
        }
    }
    struct signature signature = signature_of(i);
    const char *fault = NULL;
    if (!signature.keeps_rule || i->name > t->header.names_bytes) {
        fault = "an instruction is unknown, or its sizes do not go together";
    }
    for (size_t n = 0; !fault && n < MOST_OPERANDS; n++) {
        fault = measure_view(t, i->operand[n], signature.operands[n], buffers);
    }
    return fault;
}

const char *measure_buffers(const struct tables *t, size_t file_bytes, struct buffer *buffers) {
    memset(buffers, 0, t->header.buffers * sizeof *buffers);
    for (const struct port *p = t->ports; p < t->ports + t->header.inputs + t->header.outputs;
         p++) {
        if (p->buffer <= FILE_BUFFER || p->buffer >= t->header.buffers || !floats_in(p)) {
            return "an input or an output is out of range";
        }
        buffers[p->buffer].floats = MAX(buffers[p->buffer].floats, floats_in(p));
    }
    for (size_t n = 0; n < t->header.instructions; n++) {
        const char *fault = measure_instruction(t, t->instructions + n, buffers);
        if (fault) {
            return fault;
        }
    }
    struct buffer file = buffers[FILE_BUFFER];
    bool is_inside = !file.is_written && file.floats <= file_bytes / sizeof(float);
    return is_inside ? NULL : "an operand lies outside the file, or writes to it";
}
