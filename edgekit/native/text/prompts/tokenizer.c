#include "tokenizer.h"

#include "phrases.h"
#include "prompt.h"
#include "text/questions.h"

// Tokenizing takes up to a kilobyte for each character, so a long text is first counted in
// passages.
enum { PASSAGE_CHARACTERS = 1 << 15 };
// This is the most tokens that cutting a text in two can add.
enum { TOKENS_PER_CUT = 32 };

// Returns one value of an answer, or NULL if the answer is yet to come.
static const json *answered(scope *s, const json *answer, const char *key) {
    const char *error = json_text(json_get(answer, "error"));
    if (error) {
        bool names_file = starts_with(error, "tokenizer.json ");
        refuse(s, "%s%s", names_file ? "" : "The tokenizer is not usable: ", error);
    }
    return json_get(answer, key);
}

static int32_t id_in(scope *s, const json *number) {
    int64_t id = 0;
    if (!json_whole(number, 0, INT32_MAX, &id)) {
        refuse(s, "The tokenizer is not usable: it has the id %s.", json_write(s, number));
    }
    return (int32_t)id;
}

// Nulls are left out.
static id_list ids_in(scope *s, const json *numbers) {
    id_list ids = {0};
    RESERVE(s, &ids, json_count(numbers));
    FOR_EACH(number, numbers) {
        if (json_is_given(number)) {
            PUSH(s, &ids, id_in(s, number));
        }
    }
    return ids;
}

// These two return NULL while they wait. `respellings` may be NULL.
static const json *added_tokens_later(scope *s, const json *respellings) {
    const json *question =
        JSON_OBJECT_OF(s, {"ask", json_string(s, "added_tokens")}, {"spellings", respellings});
    return answered(s, ask_later(s, question), "tokens");
}

static const json *ids_later(scope *s, const char *text, bool adds_special,
                             const json *respellings) {
    const json *question =
        JSON_OBJECT_OF(s, {"ask", json_string(s, "encode")}, {"text", json_string(s, text)},
                       {"adds_special", json_bool(s, adds_special)}, {"spellings", respellings});
    return answered(s, ask_later(s, question), "ids");
}

struct tokenizer *read_tokenizer(scope *s) {
    const json *listed = added_tokens_later(s, NULL);
    settle(s);
    struct tokenizer *tokenizer = NEW(s, struct tokenizer);
    FOR_EACH(token, listed) {
        const char *spelling = copied(s, json_text(json_get(token, "spelling")));
        if (strlen(spelling) > MOST_PHRASE_BYTES) {
            refuse(s, "The tokenizer is not usable: an added token has more than %s bytes.",
                   with_commas(s, MOST_PHRASE_BYTES));
        }
        PUSH(s, &tokenizer->added_tokens,
             (struct added_token){id_in(s, json_get(token, "id")), spelling,
                                  json_is_true(json_get(token, "special"))});
    }
    return tokenizer;
}

id_list tokenize(scope *s, const char *text, bool adds_special) {
    const json *ids = ids_later(s, text, adds_special, NULL);
    if (!ids) {
        settle(s);
    }
    return ids_in(s, ids);
}

id_list tokenize_respelled(scope *s, const struct tokenizer *tokenizer, const char *text,
                           const json *respellings) {
    const json *listed = added_tokens_later(s, respellings);
    const json *numbers = ids_later(s, text, false, respellings);
    settle(s);
    // The copy lists its added tokens in the same order, but may give them other ids.
    struct table originals = {0};
    for (size_t n = 0; n < MIN(json_count(listed), tokenizer->added_tokens.count); n++) {
        table_set(s, &originals, json_write(s, json_get(json_at(listed, n), "id")),
                  &tokenizer->added_tokens.items[n]);
    }
    id_list ids = {0};
    FOR_EACH(number, numbers) {
        const struct added_token *added = table_get(&originals, number->text);
        int32_t id = added ? added->id : id_in(s, number);
        PUSH(s, &ids, added && json_get(respellings, added->spelling) ? -1 - id : id);
    }
    return ids;
}

string_list detokenize_each(scope *s, const id_list *lists, size_t count) {
    json *arrays = json_array(s);
    for (size_t n = 0; n < count; n++) {
        json_push(s, arrays, json_of_ids(s, lists[n].items, lists[n].count));
    }
    const json *question = JSON_OBJECT_OF(s, {"ask", json_string(s, "decode")}, {"lists", arrays});
    string_list texts = {0};
    FOR_EACH(text, answered(s, ask(s, question), "texts")) {
        PUSH(s, &texts, text->text);
    }
    return texts;
}

const char *detokenize(scope *s, const int32_t *ids, size_t count) {
    return detokenize_each(s, &(id_list){(int32_t *)ids, .count = count}, 1).items[0];
}

id_list start_ids(scope *s) {
    id_list plain = ids_in(s, ids_later(s, "a", false, NULL));
    id_list marked = ids_in(s, ids_later(s, "a", true, NULL));
    settle(s);
    size_t count = plain.count ? 0 : MIN(marked.count, 1);
    while (plain.count && count < marked.count && marked.items[count] != plain.items[0]) {
        count++;
    }
    marked.count = count;
    return marked;
}

id_list ids_of_characters(scope *s, const char *text) {
    json *characters = json_array(s);
    for (const char *next = text; *text; text = next) {
        next_character(&next);
        json_push(s, characters, json_string(s, first_bytes(s, text, (size_t)(next - text))));
    }
    const json *question =
        JSON_OBJECT_OF(s, {"ask", json_string(s, "ids_of")}, {"tokens", characters});
    return ids_in(s, answered(s, ask(s, question), "ids"));
}

void check_text_length(scope *s, const char *text, size_t context) {
    size_t most_unchecked = MAX((size_t)2 * PASSAGE_CHARACTERS, context / 4);
    if (strlen(text) <= most_unchecked || character_count(text) <= most_unchecked) {
        return;
    }
    int64_t least = 0;
    bool is_waiting = false;
    for (size_t count = 1; *text; count++) {
        const char *passage = shortened(s, text, PASSAGE_CHARACTERS);
        text += strlen(passage);
        const json *ids = ids_later(s, passage, false, NULL);
        is_waiting = is_waiting || !ids;
        least += (int64_t)json_count(ids) - TOKENS_PER_CUT;
        if (!is_waiting && least > (int64_t)context) {
            refuse_length(s, (size_t)least, context, true);
        }
        // Each round asks for as many passages as all rounds before it.
        if (is_waiting && (!*text || !(count & (count - 1)))) {
            settle(s);
        }
    }
}
