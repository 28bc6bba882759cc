#include "pictured.h"

#include "chat.h"
#include "messages.h"

enum { MOST_TILES = 8 };

static const json *in_tiling(const struct language *language, const char *key) {
    return json_get(json_get(language->record, "tiling"), key);
}

static const char *tiling_token(scope *s, const struct language *language, const char *key) {
    const char *token = json_text(in_tiling(language, key));
    if (!token || (!*token && equal(key, "image_token"))) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The manifest's tiling has no %s.", key);
    }
    return token;
}

static uint32_t most_tiles(scope *s, const struct language *language) {
    int64_t count = 0;
    if (!json_whole(in_tiling(language, "max_tiles"), 1, MOST_TILES, &count)) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The manifest's max_tiles is not from 1 to %d.", MOST_TILES);
    }
    return (uint32_t)count;
}

bool takes_pictures(const struct language *language) {
    const json *record = language->record;
    return json_is_given(json_get(record, "tiling")) && has_chat_template(record);
}

const char *picture_markup(scope *s, const struct language *language) {
    if (!takes_pictures(language)) {
        return "";
    }
    builder markup = {0};
    uint32_t side = most_tiles(s, language);
    for (uint32_t place = 0; place < side * side; place++) {
        append_format(s, &markup, "<row_%u_col_%u>\n", place / side + 1, place % side + 1);
    }
    append_format(s, &markup, "%s\n%s\n%s", tiling_token(s, language, "image_token"),
                  tiling_token(s, language, "boundary_token"),
                  tiling_token(s, language, "overview_token"));
    return built(&markup);
}

size_t pictures_in(const json *message) {
    size_t count = 0;
    FOR_EACH(part, json_get(message, "content")) {
        count += is_picture_part(part);
    }
    return count;
}

static const json *picture_part(scope *s) {
    return JSON_OBJECT_OF(s, {"type", json_string(s, "image")});
}

const json *with_picture_parts(scope *s, const json *messages, size_t picture_count) {
    size_t places = 0;
    size_t last_user = SIZE_MAX;
    FOR_EACH(message, messages) {
        places += pictures_in(message);
        last_user = has_role(message, "user") ? message_at : last_user;
    }
    if (places == picture_count) {
        return messages;
    }
    const json *message = json_at(messages, last_user);
    if (places || !message) {
        refuse(s, "The messages leave %zu places for %zu images.", places, picture_count);
    }
    json *parts = json_array(s);
    while (parts->count < picture_count) {
        json_push(s, parts, picture_part(s));
    }
    FOR_EACH(part, as_parts(s, json_get(message, "content"))) {
        json_push(s, parts, part);
    }
    json *placed = json_copy(s, messages, NULL);
    placed->items[last_user] = with_content(s, message, parts);
    return placed;
}

// A picture, and the number of tiles along its longer side. 0 leaves that to its size.
struct placed_picture {
    const edgekit_picture *picture;
    uint32_t tiles;
};

typedef LIST(struct placed_picture) picture_list;

static uint32_t checked_tiles(scope *s, const struct language *language, const json *tiles) {
    int64_t count = 0;
    if (tiles && !json_whole(tiles, 1, most_tiles(s, language), &count)) {
        refuse(s, "This model takes 1 to %u tiles, not %s.", most_tiles(s, language),
               shortened(s, json_write(s, tiles), 80));
    }
    return (uint32_t)count;
}

// Returns a message as a template may see it, and lists its pictures.
static const json *with_bare_parts(scope *s, const struct language *language,
                                   const struct request *request, const json *message,
                                   picture_list *pictures) {
    json *parts = json_array(s);
    FOR_EACH(part, as_parts(s, json_get(message, "content"))) {
        json_push(s, parts, is_picture_part(part) ? picture_part(s) : part);
        if (is_picture_part(part)) {
            uint32_t own = checked_tiles(s, language, json_get(part, "tiles"));
            const edgekit_picture *picture = &request->pictures[pictures->count];
            PUSH(s, pictures, (struct placed_picture){picture, own ? own : request->tiles});
        }
    }
    return with_content(s, message, parts);
}

// Adds a picture's tiles to the prompt, and returns the text that stands for them.
static const char *add_tiles(scope *s, const struct language *language,
                             struct placed_picture picture, struct prompt *prompt) {
    (void)language, (void)picture, (void)prompt;
    fail(s, EDGEKIT_UNSUPPORTED, "This library cannot cut a picture into tiles.");
}

struct prompt pictured_prompt(scope *s, const struct language *language,
                              const struct request *request, const json *messages) {
    picture_list pictures = {0};
    checked_tiles(s, language, request->tiles ? json_integer(s, request->tiles) : NULL);
    json *shown = json_array(s);
    FOR_EACH(message, messages) {
        json_push(s, shown, with_bare_parts(s, language, request, message, &pictures));
    }
    struct prompt_text text = chat_text(s, language, shown, request);
    string_list passages = split_at(s, text.text, tiling_token(s, language, "image_token"));
    if (passages.count - 1 != pictures.count) {
        refuse(s, "The chat template made %zu places for %zu pictures.", passages.count - 1,
               pictures.count);
    }
    struct prompt prompt = {0};
    builder whole = {0};
    for (size_t n = 0; n < passages.count; n++) {
        append(s, &whole, n ? add_tiles(s, language, pictures.items[n - 1], &prompt) : "");
        append(s, &whole, passages.items[n]);
    }
    text.text = built(&whole);
    prompt.ids = encode_prompt(s, language->controls, text, language->context);
    prompt.text = as_written(s, language->controls, text);
    return prompt;
}
