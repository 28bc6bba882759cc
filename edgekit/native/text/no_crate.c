// What stands in for the Rust crate in a library that is built without `--text`.
#include "crate.h"

struct text_crate *edgekit_text_open(const char *tokenizer, size_t size_bytes) {
    (void)tokenizer, (void)size_bytes;
    return NULL;
}

void edgekit_text_close(struct text_crate *crate) {
    (void)crate;
}

const char *edgekit_text_answer(struct text_crate *crate, const char *question) {
    (void)crate, (void)question;
    return NULL;
}
