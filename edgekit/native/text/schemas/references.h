// Finding what a `$ref` means, within its own schema. Nothing here can retrieve another file.
#pragma once

#include "base/json.h"

struct references {
    // By its address, each schema that has an `$id` or an anchor.
    struct table targets;
    // For each schema that has a `$ref`, the address to which that is relative.
    struct table bases;
    // Drafts 3 and 4 say `id`.
    const char *id_keyword;
    // Up to draft 7, an `$id` beside a `$ref` means nothing.
    bool link_hides_id;
};

struct references *references_in(scope *s, const json *root);
// Returns what a schema's `$ref` points at, or NULL.
const json *target_of(scope *s, const struct references *references, const json *schema);
