// Saving a sequence to a file, and loading it. docs/reference/bundle.md describes the file.
#include "sequence.h"

// The versions of the format.
enum { PLAIN = 1, WITH_SNAPSHOTS = 2 };
enum { MOST_SAVED_SNAPSHOTS = 2, CHECKSUM_BYTES = 4, MOST_SAVES_AT_ONCE = 8 };

static const char MARK[8] = {'e', 'd', 'g', 'e', 'k', 'i', 't', 'S'};

struct state_header {
    char mark[8];
    uint32_t version, tokens;
    char identity[64];
};

// The CRC-32 of zlib, eight bytes at a time.
static uint32_t checksum(const uint8_t *bytes, size_t count) {
    uint32_t tables[8][256];
    for (uint32_t n = 0; n < 8 * 256; n++) {
        uint32_t value = n < 256 ? n : tables[n / 256 - 1][n % 256];
        for (size_t bit = 0; bit < 8; bit++) {
            value = value >> 1 ^ (value & 1 ? 0xEDB88320U : 0);
        }
        tables[n / 256][n % 256] = value;
    }
    uint32_t sum = UINT32_MAX;
    for (; count >= 8; count -= 8, bytes += 8) {
        uint64_t word;
        __builtin_memcpy(&word, bytes, sizeof word);
        word ^= sum;
        sum = 0;
        for (size_t n = 0; n < 8; n++) {
            sum ^= tables[7 - n][word >> 8 * n & 0xFF];
        }
    }
    for (; count; count--) {
        sum = sum >> 8 ^ tables[0][(sum ^ *bytes++) & 0xFF];
    }
    return ~sum;
}

static int same_bytes(const char *one, const char *other, size_t count) {
    while (count && one[count - 1] == other[count - 1]) {
        count--;
    }
    return !count;
}

static size_t engines_start(uint32_t tokens) {
    return sizeof(struct state_header) + tokens * sizeof(int32_t);
}

static size_t engines_end(const edgekit_model *model, uint32_t tokens) {
    return engines_start(tokens) + edgekit_engine_saved_bytes(model->engine, tokens);
}

static size_t snapshot_bytes(const edgekit_model *model) {
    return sizeof(uint32_t) + model->state_bytes;
}

// The same prompt again computes its last token, and so needs the recurrent state before that.
static int saves_a_snapshot(const edgekit_model *model) {
    return model->state_bytes && model->length > 1;
}

static const char *write_snapshot(edgekit_model *model, uint8_t *snapshot) {
    uint32_t seen = --model->length;
    const char *fault = compute_up_to(model, seen);
    if (!fault) {
        __builtin_memcpy(snapshot, &seen, sizeof seen);
        __builtin_memcpy(snapshot + sizeof seen, model->state, model->state_bytes);
        fault = compute_up_to(model, seen + 1);
    }
    model->length++;
    return fault;
}

static uint32_t seen_by(const uint8_t *snapshot) {
    uint32_t seen;
    __builtin_memcpy(&seen, snapshot, sizeof seen);
    return seen;
}

static int are_snapshots(const edgekit_model *model, const struct state_header *header,
                         const uint8_t *bytes, size_t count) {
    size_t most =
        header->version == WITH_SNAPSHOTS && model->state_bytes ? MOST_SAVED_SNAPSHOTS : 0;
    size_t each = snapshot_bytes(model);
    int are_sound = count % each == 0 && count / each <= most;
    for (size_t at = 0; are_sound && at < count; at += each) {
        are_sound = seen_by(bytes + at) && seen_by(bytes + at) < header->tokens;
    }
    return are_sound;
}

static edgekit_code refuse(const char *path, const char *cause, edgekit_error *error) {
    return fail(error, EDGEKIT_BAD_STATE, WORDS("The state file ", path, ": ", cause, "."));
}

static int may_replace(const char *path) {
    char real[PATH_BYTES];
    size_t size_bytes = SIZE_MAX;
    char *content = map_file(path, &size_bytes);
    if (!content) {
        return !size_bytes || !real_path(path, real);
    }
    int is_ours = size_bytes >= sizeof MARK && same_bytes(content, MARK, sizeof MARK);
    unmap_file(content, size_bytes);
    return is_ours;
}

// Removes what killed saves left beside the path, as that holds their tokens, and names a spare
// file that no other save is using. Returns 0 if there is none.
static int name_spare(const char *path, char spare[PATH_BYTES]) {
    int is_named = 0;
    for (uint32_t n = MOST_SAVES_AT_ONCE; n-- > 0;) {
        char name[PATH_BYTES];
        if (join(name, sizeof name, WORDS(path, ".edgekit-", decimal(n).digits, ".new")) &&
            remove_abandoned(name)) {
            is_named = join(spare, PATH_BYTES, WORDS(name));
        }
    }
    return is_named;
}

static const char *write_state(edgekit_model *model, const char *path, uint8_t *file, size_t size) {
    uint32_t version = saves_a_snapshot(model) ? WITH_SNAPSHOTS : PLAIN;
    struct state_header header = {.version = version, .tokens = model->length};
    __builtin_memcpy(header.mark, MARK, sizeof MARK);
    __builtin_memcpy(header.identity, model->identity.hex, sizeof header.identity);
    __builtin_memcpy(file, &header, sizeof header);
    __builtin_memcpy(file + sizeof header, model->ids, model->length * sizeof *model->ids);
    size_t start = engines_start(model->length);
    size_t end = engines_end(model, model->length);
    const char *fault =
        version == PLAIN ? compute_up_to(model, model->length) : write_snapshot(model, file + end);
    fault = fault ? fault
                  : edgekit_engine_save(model->engine, model->length, file + start, end - start);
    if (fault) {
        return fault;
    }
    uint32_t sum = checksum(file, size - CHECKSUM_BYTES);
    __builtin_memcpy(file + size - CHECKSUM_BYTES, &sum, sizeof sum);
    char spare[PATH_BYTES];
    int is_written = name_spare(path, spare) && replace_file(path, spare, file, size);
    return is_written ? NULL : "it cannot be written";
}

edgekit_code edgekit_save_state(edgekit_model *model, const char *path, edgekit_error *error) {
    if (!model || !path || !model->length) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("This needs a path, and a model with tokens."));
    }
    if (!may_replace(path)) {
        return refuse(path, "it exists and is not one that edgekit wrote, so it is left alone",
                      error);
    }
    size_t size = engines_end(model, model->length) + CHECKSUM_BYTES +
                  (saves_a_snapshot(model) ? snapshot_bytes(model) : 0);
    uint8_t *file = reserve_memory(size);
    if (!file) {
        return fail(error, EDGEKIT_OUT_OF_MEMORY, WORDS("There is no memory for the state."));
    }
    const char *fault = write_state(model, path, file, size);
    release_memory(file, size);
    return fault ? refuse(path, fault, error) : EDGEKIT_OK;
}

static const char *read_state(edgekit_model *model, const uint8_t *file, size_t size) {
    struct state_header header;
    if (size < sizeof header + CHECKSUM_BYTES ||
        !same_bytes((const char *)file, MARK, sizeof MARK)) {
        return "it is not one that edgekit wrote";
    }
    __builtin_memcpy(&header, file, sizeof header);
    if (header.version != PLAIN && header.version != WITH_SNAPSHOTS) {
        return "it needs a later edgekit";
    }
    if (!same_bytes(header.identity, model->identity.hex, sizeof header.identity)) {
        return "it was saved from another bundle";
    }
    if (header.tokens > model->info.context) {
        return "its tokens do not fit in the context";
    }
    size_t start = engines_start(header.tokens);
    size_t end = engines_end(model, header.tokens);
    size_t summed = size - CHECKSUM_BYTES;
    uint32_t sum;
    __builtin_memcpy(&sum, file + summed, sizeof sum);
    if (end > summed || sum != checksum(file, summed) ||
        !are_snapshots(model, &header, file + end, summed - end)) {
        return "it is damaged";
    }
    const int32_t *ids = (const int32_t *)(file + sizeof header);
    for (size_t n = 0; n < header.tokens; n++) {
        if ((uint32_t)ids[n] >= model->info.vocab_size) {
            return "it has an id outside the vocabulary";
        }
    }
    const char *fault =
        edgekit_engine_restore(model->engine, header.tokens, file + start, end - start);
    if (!fault) {
        __builtin_memcpy(model->ids, ids, header.tokens * sizeof *ids);
        start_from(model, header.tokens);
        for (size_t at = end; at < summed; at += snapshot_bytes(model)) {
            keep_snapshot(model, seen_by(file + at), file + at + sizeof(uint32_t));
        }
    }
    return fault;
}

edgekit_code edgekit_load_state(edgekit_model *model, const char *path, edgekit_error *error) {
    if (!model || !path) {
        return fail(error, EDGEKIT_BAD_ARGUMENT, WORDS("This needs a model and a path."));
    }
    size_t size = 0;
    uint8_t *file = map_file(path, &size);
    if (!file) {
        return refuse(path, "it cannot be read, or is empty", error);
    }
    const char *fault = read_state(model, file, size);
    unmap_file(file, size);
    return fault ? refuse(path, fault, error) : EDGEKIT_OK;
}
