// A map from strings to pointers, which keeps the order in which its keys were added.
#pragma once

#include "text.h"

// Finds a string among many. It starts as zeros, and its `keys` may be read.
struct index {
    string_list keys;
    uint32_t *slots;
    size_t slot_count;
};

// Returns the key's position in `keys`, or their count if it is not there.
size_t position_in(const struct index *index, const char *key);
// Adds a key that is not there yet. The key is not copied.
void add_to_index(scope *s, struct index *index, const char *key);

// A table starts as zeros, and grows in the arena of its first `table_set`.
struct table {
    struct index index;
    LIST(void *) values;
};

// Returns NULL if the key is not there.
void *table_get(const struct table *table, const char *key);
void table_set(scope *s, struct table *table, const char *key, void *value);
