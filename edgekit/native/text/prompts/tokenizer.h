// A model's tokenizer, which the `tokenizers` library runs. Each call may wait for an answer.
#pragma once

#include "base/json.h"

// A token that is looked for in a text before the text is split into words.
struct added_token {
    int32_t id;
    // A spelling is never empty.
    const char *spelling;
    bool is_special;
};

struct tokenizer {
    LIST(struct added_token) added_tokens;
};

struct tokenizer *read_tokenizer(scope *s);

// A control token's spelling becomes that token. With `adds_special`, so do BOS and its like.
id_list tokenize(scope *s, const char *text, bool adds_special);
// Tokenizes as if added tokens had the other spellings that an object gives for them. Such a token
// comes as `-1 - id`.
id_list tokenize_respelled(scope *s, const struct tokenizer *tokenizer, const char *text,
                           const json *respellings);
// Special tokens are left out.
const char *detokenize(scope *s, const int32_t *ids, size_t count);
// Does so for several lists in one question.
string_list detokenize_each(scope *s, const id_list *lists, size_t count);

// Returns what the tokenizer puts before every text: a BOS token, or nothing.
id_list start_ids(scope *s);
// Returns the token of each of a text's characters, of those that have one.
id_list ids_of_characters(scope *s, const char *text);
// Refuses a text that is far too long, at a cost that follows `context` and not the text.
void check_text_length(scope *s, const char *text, size_t context);

static inline bool equal_ids(id_list one, id_list other) {
    return one.count == other.count &&
           (!one.count || !memcmp(one.items, other.items, one.count * sizeof *one.items));
}
