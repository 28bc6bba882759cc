// The words in the tags of a Jinja template. minijinja's wheel shows no syntax tree.
#pragma once

#include "base/text.h"

enum word_kind { WORD_OPENS_TAG, WORD_CLOSES_TAG, WORD_NAME, WORD_NUMBER, WORD_STRING, WORD_SIGN };

struct jinja_word {
    enum word_kind kind;
    // The word's place in the source, and a copy. A string has its quotes. What opens a tag is
    // spelled `{{` or `{%`, without any sign that controls spaces.
    const char *start, *text;
};

typedef LIST(struct jinja_word) jinja_words;

// Takes any text at all. Comments, raw blocks and the text between tags give no words.
jinja_words words_of_jinja(scope *s, const char *source);
bool is_jinja_name(const char *text);
