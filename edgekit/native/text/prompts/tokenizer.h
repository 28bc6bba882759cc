// A model's tokenizer, which the `tokenizers` library runs. Each call may wait for an answer.
#pragma once

#include "base/json.h"

// A token that is looked for in a text before the text is split into words.
struct added_token {
    int32_t id;
    const char *spelling;
    bool is_special;
};

struct tokenizer {
    LIST(struct added_token) added_tokens;
};

// A control token's spelling becomes that token. With `adds_special`, so do BOS and its like.
id_list tokenize(scope *s, const char *text, bool adds_special);
// Special tokens are left out.
const char *detokenize(scope *s, const int32_t *ids, size_t count);
