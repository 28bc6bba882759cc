#include "lexer.h"

static const char SPACES[] = " \t\n\f\r", DIGITS[] = "0123456789_";

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static size_t letter_count(const char *code) {
    size_t count = 0;
    for (char letter; (letter = code[count]); count++) {
        bool is_latin = (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
        if (!is_latin && !is_digit(letter) && letter != '_' && !(letter & 0x80)) {
            break;
        }
    }
    return count;
}

bool is_jinja_name(const char *text) {
    return *text && !is_digit(*text) && !text[letter_count(text)];
}

static size_t number_bytes(const char *code) {
    size_t count = strspn(code, DIGITS);
    if (count == 1 && *code == '0' && code[1] && strchr("bBoOxX", code[1])) {
        return 2 + strspn(code + 2, "0123456789abcdefABCDEF_");
    }
    if (code[count] == '.' && (is_digit(code[count + 1]) || !letter_count(code + count + 1))) {
        count += 1 + strspn(code + count + 1, DIGITS);
    }
    if ((code[count] | 0x20) == 'e') {
        size_t digits = count + 1 + (code[count + 1] == '-' || code[count + 1] == '+');
        count = is_digit(code[digits]) ? digits + strspn(code + digits, DIGITS) : count;
    }
    return count;
}

static size_t string_bytes(const char *code) {
    size_t count = 1;
    while (code[count] && code[count] != *code) {
        count += code[count] == '\\' && code[count + 1] ? 2 : 1;
    }
    return count + (code[count] != 0);
}

static size_t sign_bytes(const char *code) {
    bool is_doubled = code[1] == *code && (*code == '/' || *code == '*');
    return is_doubled || (code[1] == '=' && strchr("=!<>", *code)) ? 2 : 1;
}

static const char *after_control(const char *code) {
    return code + (*code == '-' || *code == '+');
}

// Returns what follows a statement that is this one word, or NULL if `tag` begins another.
static const char *after_statement(const char *tag, const char *word) {
    const char *code = after_control(tag + 2);
    code += strspn(code, SPACES);
    if (!starts_with(code, word)) {
        return NULL;
    }
    code += strlen(word);
    code = after_control(code + strspn(code, SPACES));
    return starts_with(code, "%}") ? code + 2 : NULL;
}

static const char *after_raw_block(const char *text) {
    for (; (text = strstr(text, "{%")); text += 2) {
        const char *rest = after_statement(text, "endraw");
        if (rest) {
            return rest;
        }
    }
    return NULL;
}

static const char *add_word(scope *s, jinja_words *words, enum word_kind kind, const char *code,
                            size_t count) {
    PUSH(s, words, (struct jinja_word){kind, code, first_bytes(s, code, count)});
    return code + count;
}

// Adds the words of one tag, and returns the text after it.
static const char *read_tag(scope *s, jinja_words *words, const char *tag) {
    const char *closing = tag[1] == '{' ? "}}" : "%}";
    const char *code = after_control(add_word(s, words, WORD_OPENS_TAG, tag, 2));
    for (int open_brackets = 0; *(code += strspn(code, SPACES));) {
        if (!open_brackets && starts_with(after_control(code), closing)) {
            return add_word(s, words, WORD_CLOSES_TAG, code, after_control(code) - code + 2);
        }
        if (*code == '"' || *code == '\'') {
            code = add_word(s, words, WORD_STRING, code, string_bytes(code));
        } else if (is_digit(*code)) {
            code = add_word(s, words, WORD_NUMBER, code, number_bytes(code));
        } else if (letter_count(code)) {
            code = add_word(s, words, WORD_NAME, code, letter_count(code));
        } else {
            open_brackets += (strchr("([{", *code) != NULL) - (strchr(")]}", *code) != NULL);
            code = add_word(s, words, WORD_SIGN, code, sign_bytes(code));
        }
    }
    return code;
}

jinja_words words_of_jinja(scope *s, const char *source) {
    jinja_words words = {0};
    while (source && (source = strchr(source, '{'))) {
        if (source[1] == '#') {
            source = strstr(source + 2, "#}");
        } else if (source[1] == '%' && after_statement(source, "raw")) {
            source = after_raw_block(source + 2);
        } else if (source[1] == '%' || source[1] == '{') {
            source = read_tag(s, &words, source);
        } else {
            source++;
        }
    }
    return words;
}
