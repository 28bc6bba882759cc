#include "references.h"

#include "nodes.h"
#include "text/scanning.h"

// Each reference copies its base, so a longer `$id` is ignored.
enum { MOST_ADDRESS_BYTES = 2000 };

// Returns the length of an address's scheme and host.
static size_t origin_bytes(const char *address) {
    size_t scheme = strcspn(address, ":/?#");
    size_t end = address[scheme] == ':' ? scheme + 1 : 0;
    return starts_with(address + end, "//") ? end + 2 + strcspn(address + end + 2, "/") : end;
}

// Returns the address that a link means, without the link's fragment.
static const char *resolved(scope *s, const char *base, const char *link) {
    link = first_bytes(s, link, strcspn(link, "#"));
    if (starts_with(link, "//")) {
        return format(s, "%.*s%s", (int)strcspn(base, "/"), base, link);
    }
    if (!*link || origin_bytes(link)) {
        return *link ? link : base;
    }
    size_t origin = origin_bytes(base);
    size_t end = *link == '/' ? origin : strlen(base);
    for (bool goes_up = true; goes_up; link += goes_up ? strlen("../") : 0) {
        while (end > origin && base[end - 1] != '/') {
            end--;
        }
        link += starts_with(link, "./") ? strlen("./") : 0;
        goes_up = starts_with(link, "../");
        end -= goes_up && end > origin;
    }
    bool needs_slash = end == origin && strstr(base, "//") && *link != '/';
    return format(s, "%.*s%s%s", (int)end, base, needs_slash ? "/" : "", link);
}

static const char *fragment_of(const char *link) {
    const char *mark = strchr(link, '#');
    return mark ? mark + 1 : "";
}

static void note_target(scope *s, struct references *references, const char *address,
                        const char *anchor, const json *schema) {
    const char *key = anchor ? format(s, "%s#%s", address, anchor) : NULL;
    if (key && !table_get(&references->targets, key)) {
        table_set(s, &references->targets, key, (void *)schema);
    }
}

// Notes a schema's own names, and returns the base of all that is inside it.
static const char *note_names(scope *s, struct references *references, const json *schema,
                              const char *base) {
    const char *id = json_text(json_get(schema, references->id_keyword));
    // Many a root has a name beside its reference, and uses that name.
    bool is_hidden = references->link_hides_id && json_get(schema, "$ref") && *base;
    if (id && !is_hidden && strlen(base) + strlen(id) <= MOST_ADDRESS_BYTES) {
        base = resolved(s, base, id);
        note_target(s, references, base, fragment_of(id), schema);
    }
    note_target(s, references, base, json_text(json_get(schema, "$anchor")), schema);
    note_target(s, references, base, json_text(json_get(schema, "$dynamicAnchor")), schema);
    return base;
}

// A list of schemas has the role of its items. A pointer may lead into data, but no name does.
enum role { SCHEMA, TABLE_OF_SCHEMAS, DATA };

static enum role role_under(const char *keyword) {
    enum applicator applicator = applicator_named(keyword);
    if (holds_table(applicator) || IS_AMONG(keyword, "$defs", "definitions", "dependencies")) {
        return TABLE_OF_SCHEMAS;
    }
    return applicator < APPLICATOR_COUNT || equal(keyword, "additionalItems") ? SCHEMA : DATA;
}

static void crawl(scope *s, struct references *references, const json *value, const char *base,
                  enum role role) {
    bool is_schema = json_is(value, JSON_OBJECT) && role == SCHEMA;
    base = is_schema ? note_names(s, references, value, base) : base;
    if (json_get(value, "$ref")) {
        table_set(s, &references->bases, identity_of(s, value), (void *)base);
    }
    FOR_EACH(inner, value) {
        enum role inherited = role == DATA ? DATA : SCHEMA;
        crawl(s, references, inner, base,
              is_schema ? role_under(json_key(value, inner_at)) : inherited);
    }
}

struct references *references_in(scope *s, const json *root) {
    struct references *references = NEW(s, struct references);
    const char *draft = json_text(json_get(root, "$schema"));
    bool is_early = draft && (strstr(draft, "/draft-03/") || strstr(draft, "/draft-04/"));
    references->id_keyword = is_early ? "id" : "$id";
    references->link_hides_id = draft && strstr(draft, "/draft-0");
    note_target(s, references, "", "", root);
    crawl(s, references, root, "", SCHEMA);
    return references;
}

static const char *without_percents(scope *s, const char *text) {
    builder plain = {0};
    while (*text) {
        bool is_escape = *text == '%' && hex_number(text + 1, 2) >= 0;
        char byte = (char)(is_escape ? hex_number(text + 1, 2) : *text);
        append_bytes(s, &plain, byte ? &byte : NUL_CHARACTER, byte ? 1 : strlen(NUL_CHARACTER));
        text += is_escape ? 3 : 1;
    }
    return built(&plain);
}

static const json *pointed_at(scope *s, const json *value, const char *pointer) {
    while (value && *pointer++ == '/') {
        const char *step = first_bytes(s, pointer, strcspn(pointer, "/"));
        pointer += strlen(step);
        if (json_is(value, JSON_ARRAY)) {
            bool is_position = *step && !step[strspn(step, DIGITS)];
            value = is_position ? json_at(value, (size_t)MIN(strtod(step, NULL), 1e9)) : NULL;
        } else {
            value = json_get(value, replaced(s, replaced(s, step, "~1", "/"), "~0", "~"));
        }
    }
    return value;
}

const json *target_of(scope *s, const struct references *references, const json *schema) {
    const char *link = json_text(json_get(schema, "$ref"));
    if (!link) {
        return NULL;
    }
    const char *base = table_get(&references->bases, identity_of(s, schema));
    const char *address = resolved(s, base, link);
    const char *fragment = fragment_of(link);
    bool is_pointer = *fragment == '/';
    const char *key = format(s, "%s#%s", address, is_pointer ? "" : fragment);
    const json *target = table_get(&references->targets, key);
    return is_pointer ? pointed_at(s, target, without_percents(s, fragment)) : target;
}
