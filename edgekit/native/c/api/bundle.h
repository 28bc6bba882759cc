// A bundle's folder and its manifest, which docs/reference/bundle.md describes.
#pragma once

#include "../platform.h"
#include "json.h"
#include "sha256.h"
#include "text.h"

struct bundle {
    // It has no links in it.
    char folder[PATH_BYTES];
    // The manifest's bytes, and their value.
    void *content;
    size_t content_bytes;
    struct json manifest;
};

// Checks the manifest's version and every file that it lists. `bundle` must be zeros, and must be
// closed even after a failure.
edgekit_code bundle_open(struct bundle *bundle, const char *folder, int with_hashes,
                         edgekit_error *error);
void bundle_close(struct bundle *bundle);

// Gives the path of a file that the manifest lists.
edgekit_code bundle_file(const struct bundle *bundle, struct json name, char path[PATH_BYTES],
                         edgekit_error *error);
// Returns the part of a plan that has one step, such as "decode".
struct json bundle_part(const struct bundle *bundle, const char *plan);
// Opens a part on the engine, with the options' threads, context and kernels.
edgekit_code bundle_open_part(const struct bundle *bundle, struct json part,
                              const edgekit_options *options, struct edgekit_engine **engine,
                              edgekit_error *error);
// Returns the hash of the hash that the manifest gives for a part's one file.
struct digest bundle_identity(const struct bundle *bundle, struct json part);
// Fails because the manifest has no usable value for this key.
edgekit_code bundle_lacks(const struct bundle *bundle, const char *key, edgekit_error *error);
