#include "phrases.h"

void add_phrase(scope *s, struct phrases *phrases, const char *text, int32_t id) {
    PUSH(s, &phrases->list, (struct phrase){text, strlen(text), id});
    phrases->is_first_byte[(uint8_t)*text] = true;
}

static int by_text(const void *one, const void *other) {
    return strcmp(((const struct phrase *)one)->text, ((const struct phrase *)other)->text);
}

void sort_phrases(struct phrases *phrases) {
    if (phrases->list.count) {
        qsort(phrases->list.items, phrases->list.count, sizeof(struct phrase), by_text);
    }
}

// Of sorted phrases that are equal before `depth`, returns the first with at least `byte` there.
static const struct phrase *first_from(const struct phrase *low, const struct phrase *high,
                                       size_t depth, int byte) {
    while (low < high) {
        const struct phrase *middle = low + (high - low) / 2;
        if ((uint8_t)middle->text[depth] < byte) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

const struct phrase *phrase_at(const struct phrases *phrases, const char *text, size_t most_bytes) {
    if (!phrases->is_first_byte[(uint8_t)*text]) {
        return NULL;
    }
    const struct phrase *longest = NULL;
    const struct phrase *low = phrases->list.items;
    const struct phrase *high = low + phrases->list.count;
    for (size_t depth = 0; depth < most_bytes && text[depth] && low < high; depth++) {
        low = first_from(low, high, depth, (uint8_t)text[depth]);
        high = first_from(low, high, depth, (uint8_t)text[depth] + 1);
        longest = low < high && low->size_bytes == depth + 1 ? low : longest;
    }
    return longest;
}

const struct phrase *next_phrase(const struct phrases *phrases, const char **text) {
    for (const char *at = *text; *at; at++) {
        const struct phrase *found = phrase_at(phrases, at, MOST_PHRASE_BYTES);
        if (found) {
            *text = at;
            return found;
        }
    }
    return NULL;
}

static int alphabetically(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

string_list sorted_texts(scope *s, const string_list *texts) {
    string_list sorted = {0};
    PUSH_ALL(s, &sorted, texts->items, texts->count);
    qsort((void *)sorted.items, sorted.count, sizeof *sorted.items, alphabetically);
    return sorted;
}

string_list split_at(scope *s, const char *text, const char *separator) {
    string_list pieces = {0};
    for (const char *at = strstr(text, separator); at; at = strstr(text, separator)) {
        PUSH(s, &pieces, first_bytes(s, text, (size_t)(at - text)));
        text = at + strlen(separator);
    }
    PUSH(s, &pieces, copied(s, text));
    return pieces;
}
