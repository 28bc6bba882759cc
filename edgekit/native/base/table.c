#include "table.h"

// So few keys are searched one by one.
enum { FEW_KEYS = 8 };

// The address of the slots seeds the hash, so that nobody can choose keys that collide.
static size_t first_slot(const struct index *index, const char *key) {
    uint64_t hash = (uintptr_t)index->slots;
    for (; *key; key++) {
        hash = (hash ^ (uint8_t)*key) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 29;
    }
    return hash & (index->slot_count - 1);
}

// Returns the key's slot, or the empty one that it would take. A slot holds a position plus 1.
static uint32_t *slot_of(const struct index *index, const char *key) {
    size_t at = first_slot(index, key);
    while (index->slots[at] && !equal(index->keys.items[index->slots[at] - 1], key)) {
        at = (at + 1) & (index->slot_count - 1);
    }
    return &index->slots[at];
}

size_t position_in(const struct index *index, const char *key) {
    if (index->slots) {
        uint32_t found = *slot_of(index, key);
        return found ? found - 1 : index->keys.count;
    }
    size_t at = 0;
    while (at < index->keys.count && !equal(index->keys.items[at], key)) {
        at++;
    }
    return at;
}

void add_to_index(scope *s, struct index *index, const char *key) {
    size_t count = index->keys.count;
    RESERVE(s, &index->keys, 1);
    if (count >= FEW_KEYS && 2 * count >= index->slot_count) {
        size_t larger = MAX(2 * index->slot_count, (size_t)4 * FEW_KEYS);
        index->slots = NEW_ARRAY(IN_ARENA(s, index->keys.arena), uint32_t, larger);
        index->slot_count = larger;
        for (uint32_t n = 0; n < count; n++) {
            *slot_of(index, index->keys.items[n]) = n + 1;
        }
    }
    PUSH(s, &index->keys, key);
    if (index->slots) {
        *slot_of(index, key) = (uint32_t)count + 1;
    }
}

void *table_get(const struct table *table, const char *key) {
    size_t at = position_in(&table->index, key);
    return at < table->values.count ? table->values.items[at] : NULL;
}

void table_set(scope *s, struct table *table, const char *key, void *value) {
    size_t at = position_in(&table->index, key);
    if (at == table->values.count) {
        RESERVE(s, &table->values, 1);
        add_to_index(s, &table->index, key);
        table->values.count++;
    }
    table->values.items[at] = value;
}
