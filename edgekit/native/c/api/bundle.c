#include "bundle.h"

#include "../words.h"
#include "sha256.h"

enum { FORMAT_VERSION = 1, MOST_MANIFEST_BYTES = 16 << 20, NAME_BYTES = 256 };

static const char MANIFEST[] = "edgekit.json";
static const char REMEDY[] = ". Copy the bundle again, or convert it again.";

static int is_supported(struct json capability) {
    const char *const known[] = {"text",          "engine-program",  "image-tiles",
                                 "int8-kv-cache", "recurrent-state", "caches-by-layer",
                                 "chat-rules",    "sampling-rules"};
    int found = 0;
    for (size_t n = 0; n < sizeof known / sizeof *known; n++) {
        found |= json_equals(capability, known[n]);
    }
    return found;
}

// Each step of a plain path starts with a letter, a digit or an underscore.
static int is_plain_path(const char *name) {
    int at_start = 1;
    for (; *name; name++) {
        int lower = *name | 0x20;
        int is_word = (lower >= 'a' && lower <= 'z') || (*name >= '0' && *name <= '9') ||
                      *name == '_' || *name & 0x80;
        int is_mark = *name == '.' || *name == '+' || *name == '-' || *name == '/';
        if (!is_word && (at_start || !is_mark)) {
            return 0;
        }
        at_start = *name == '/';
    }
    return !at_start;
}

static edgekit_code damaged(const struct bundle *bundle, const char *name, const char *fault,
                            edgekit_error *error) {
    return fail(error, EDGEKIT_BAD_BUNDLE, WORDS(bundle->folder, "/", name, " ", fault, REMEDY));
}

edgekit_code bundle_lacks(const struct bundle *bundle, const char *key, edgekit_error *error) {
    return fail(error, EDGEKIT_BAD_BUNDLE,
                WORDS(bundle->folder, "/", MANIFEST, " has no usable ", key, REMEDY));
}

// The Hub's cache keeps each file in a folder `blobs`, and links to it from a folder `snapshots`.
static int is_in_hub_cache(const struct bundle *bundle, const char *path) {
    return text_beyond(bundle->folder, BETWEEN_SEPARATORS("snapshots")) &&
           text_beyond(path, BETWEEN_SEPARATORS("blobs"));
}

static edgekit_code locate(const struct bundle *bundle, const char *name, char path[PATH_BYTES],
                           edgekit_error *error) {
    char joined[PATH_BYTES];
    if (!is_plain_path(name)) {
        return damaged(bundle, name, "is not a plain path inside the bundle", error);
    }
    if (!join(joined, sizeof joined, WORDS(bundle->folder, "/", name)) ||
        !real_path(joined, path)) {
        return damaged(bundle, name, "is missing", error);
    }
    const char *inside = text_after(path, bundle->folder);
    if ((!inside || *inside != SEPARATOR) && !is_in_hub_cache(bundle, path)) {
        return damaged(bundle, name, "is a link that leaves the bundle", error);
    }
    return EDGEKIT_OK;
}

static edgekit_code check_file(const struct bundle *bundle, struct json key, int with_hash,
                               edgekit_error *error) {
    char name[NAME_BYTES];
    char path[PATH_BYTES];
    struct json entry = json_next(key);
    double listed_bytes = 0;
    if (!json_text(key, name, sizeof name) ||
        !json_number(json_member(entry, "size_bytes"), &listed_bytes)) {
        return bundle_lacks(bundle, "files", error);
    }
    edgekit_code code = locate(bundle, name, path, error);
    if (code) {
        return code;
    }
    size_t size_bytes = 0;
    void *content = map_file(path, &size_bytes);
    if ((double)size_bytes != listed_bytes) {
        code = damaged(bundle, name, "is damaged: its size differs from the manifest's", error);
    } else if (!content && size_bytes) {
        code = damaged(bundle, name, "cannot be read", error);
    } else if (with_hash &&
               !json_equals(json_member(entry, "sha256"), sha256(content, size_bytes).hex)) {
        code = damaged(bundle, name, "is damaged: its SHA-256 differs from the manifest's", error);
    }
    if (content) {
        unmap_file(content, size_bytes);
    }
    return code;
}

static edgekit_code check_kind(const struct bundle *bundle, edgekit_error *error) {
    uint32_t version = 0;
    if (!json_whole(json_member(bundle->manifest, "format_version"), 1, UINT32_MAX, &version)) {
        return bundle_lacks(bundle, "format_version", error);
    }
    if (version > FORMAT_VERSION) {
        return fail(error, EDGEKIT_UNSUPPORTED,
                    WORDS(bundle->folder, " has format version ", decimal(version).digits,
                          ", which is later than this library's. Upgrade it."));
    }
    char task[NAME_BYTES];
    if (!json_text(json_member(bundle->manifest, "task"), task, sizeof task)) {
        return bundle_lacks(bundle, "task", error);
    }
    if (!same_text(task, "text")) {
        return fail(error, EDGEKIT_UNSUPPORTED,
                    WORDS(bundle->folder, " is not a language model: its task is ", task,
                          ". The C API runs only language models. Load it in Python or Kotlin."));
    }
    struct json decoder = bundle_part(bundle, "decode");
    if (!json_equals(json_member(decoder, "runtime"), "edgekit")) {
        return fail(error, EDGEKIT_UNSUPPORTED,
                    WORDS(bundle->folder, " is not a language model for edgekit's CPU engine. ",
                          "Convert one with --target cpu."));
    }
    FOR_EACH(capability, json_member(bundle->manifest, "requires")) {
        if (!is_supported(capability)) {
            char name[NAME_BYTES];
            json_text(capability, name, sizeof name);
            return fail(error, EDGEKIT_UNSUPPORTED,
                        WORDS(bundle->folder, " requires ", name,
                              ", which this library lacks. Upgrade it."));
        }
    }
    return EDGEKIT_OK;
}

edgekit_code bundle_open(struct bundle *bundle, const char *folder, int with_hashes,
                         edgekit_error *error) {
    char path[PATH_BYTES];
    const char *cause = "there is no such folder";
    if (real_path(folder, bundle->folder) &&
        join(path, sizeof path, WORDS(bundle->folder, "/", MANIFEST))) {
        bundle->content = map_file(path, &bundle->content_bytes);
        cause = "it has no edgekit.json that can be read";
    }
    if (!bundle->content) {
        return fail(
            error, EDGEKIT_BAD_BUNDLE,
            WORDS(folder, " is not a bundle: ", cause, ". Make one with `edgekit convert`."));
    }
    if (bundle->content_bytes > MOST_MANIFEST_BYTES) {
        return damaged(bundle, MANIFEST, "is over 16 MB", error);
    }
    bundle->manifest = json_read(bundle->content, bundle->content_bytes);
    if (!bundle->manifest.at) {
        return damaged(bundle, MANIFEST, "is not JSON", error);
    }
    edgekit_code code = check_kind(bundle, error);
    FOR_EACH_KEY(name, json_member(bundle->manifest, "files")) {
        code = code ? code : check_file(bundle, name, with_hashes, error);
    }
    return code;
}

void bundle_close(struct bundle *bundle) {
    if (bundle->content) {
        unmap_file(bundle->content, bundle->content_bytes);
    }
}

edgekit_code bundle_file(const struct bundle *bundle, struct json name, char path[PATH_BYTES],
                         edgekit_error *error) {
    char text[NAME_BYTES];
    if (!json_text(name, text, sizeof text) ||
        !json_member(json_member(bundle->manifest, "files"), text).at) {
        return bundle_lacks(bundle, "entry for a file that it uses", error);
    }
    return locate(bundle, text, path, error);
}

struct json bundle_part(const struct bundle *bundle, const char *plan) {
    char name[NAME_BYTES];
    struct json step = json_first(json_member(json_member(bundle->manifest, "plans"), plan));
    if (json_text(json_member(step, "part"), name, sizeof name) && !json_next(step).at) {
        FOR_EACH(part, json_member(bundle->manifest, "parts")) {
            if (json_equals(json_member(part, "name"), name)) {
                return part;
            }
        }
    }
    return (struct json){0};
}

edgekit_code bundle_open_part(const struct bundle *bundle, struct json part,
                              const edgekit_options *options, struct edgekit_engine **engine,
                              edgekit_error *error) {
    char path[PATH_BYTES];
    edgekit_code code = bundle_file(bundle, json_first(json_member(part, "files")), path, error);
    if (code) {
        return code;
    }
    const char *fault =
        edgekit_engine_open(path, options->threads, options->context, options->kernels, engine);
    if (!fault) {
        return EDGEKIT_OK;
    }
    code = fault == OUT_OF_MEMORY ? EDGEKIT_OUT_OF_MEMORY : EDGEKIT_BAD_BUNDLE;
    return fail(error, code, WORDS("Cannot load ", path, ": ", fault, "."));
}

struct digest bundle_identity(const struct bundle *bundle, struct json part) {
    char name[NAME_BYTES] = {0};
    struct digest listed = {0};
    json_text(json_first(json_member(part, "files")), name, sizeof name);
    struct json entry = json_member(json_member(bundle->manifest, "files"), name);
    json_text(json_member(entry, "sha256"), listed.hex, sizeof listed.hex);
    return sha256(listed.hex, sizeof listed.hex - 1);
}
