#include "pictured.h"

#include "chat.h"
#include "messages.h"

enum { MOST_TILES = 8, MOST_TOKENS_PER_TILE = 1 << 16 };

static const json *tiling_of(const struct language *language) {
    return json_get(language->record, "tiling");
}

static const char *tiling_token(scope *s, const struct language *language, const char *key) {
    const char *token = json_text(json_get(tiling_of(language), key));
    if (!token || (!*token && equal(key, "image_token")) || strlen(token) > MOST_PHRASE_BYTES) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The manifest's tiling has no usable %s.", key);
    }
    return token;
}

static uint32_t tiling_number(scope *s, const struct language *language, const char *key,
                              uint32_t least, uint32_t most) {
    int64_t number = 0;
    if (!json_whole(json_get(tiling_of(language), key), least, most, &number)) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The manifest's %s is not from %u to %u.", key, least, most);
    }
    return (uint32_t)number;
}

static uint32_t most_tiles(scope *s, const struct language *language) {
    return tiling_number(s, language, "max_tiles", 1, MOST_TILES);
}

static uint32_t tokens_per_tile(scope *s, const struct language *language) {
    return tiling_number(s, language, "tokens_per_tile", 1, MOST_TOKENS_PER_TILE);
}

static const char *place_label(scope *s, uint32_t row, uint32_t column) {
    return format(s, "<row_%u_col_%u>", row, column);
}

bool takes_pictures(const struct language *language) {
    return json_is_given(tiling_of(language)) && has_chat_template(language->record);
}

const char *picture_markup(scope *s, const struct language *language) {
    if (!takes_pictures(language)) {
        return "";
    }
    builder markup = {0};
    uint32_t side = most_tiles(s, language);
    for (uint32_t place = 0; place < side * side; place++) {
        append_format(s, &markup, "%s\n", place_label(s, place / side + 1, place % side + 1));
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

static uint32_t checked_tiles(scope *s, const struct language *language, const json *tiles) {
    int64_t count = 0;
    if (tiles && !json_whole(tiles, 1, most_tiles(s, language), &count)) {
        refuse(s, "This model takes 1 to %u tiles, not %s.", most_tiles(s, language),
               shortened(s, json_write(s, tiles), 80));
    }
    return (uint32_t)count;
}

// Returns a message as a template may see it, and lists its pictures in the prompt.
static const json *with_bare_parts(scope *s, const struct language *language,
                                   const struct request *request, const json *message,
                                   struct prompt *prompt) {
    json *parts = json_array(s);
    FOR_EACH(part, as_parts(s, json_get(message, "content"))) {
        json_push(s, parts, is_picture_part(part) ? picture_part(s) : part);
        if (is_picture_part(part)) {
            uint32_t own = checked_tiles(s, language, json_get(part, "tiles"));
            const edgekit_picture *picture = &request->pictures[prompt->pictures.count];
            struct grid grid = grid_of(s, tiling_of(language), picture, own ? own : request->tiles);
            PUSH(s, &prompt->pictures, (struct gridded_picture){picture, grid});
        }
    }
    return with_content(s, message, parts);
}

static size_t tiles_in(const struct prompt *prompt) {
    size_t count = 0;
    for (size_t n = 0; n < prompt->pictures.count; n++) {
        count += tile_count(prompt->pictures.items[n].grid);
    }
    return count;
}

static void append_tile(scope *s, builder *to, const struct language *language, const char *label) {
    append(s, to, tiling_token(s, language, "boundary_token"));
    append(s, to, label);
    const char *slot = tiling_token(s, language, "image_token");
    for (uint32_t count = tokens_per_tile(s, language); count; count--) {
        append(s, to, slot);
    }
}

// Writes the tiles row by row, and last the whole picture, as Idefics3 and SmolVLM do.
static void append_picture(scope *s, builder *to, const struct language *language,
                           struct grid grid) {
    if (tile_count(grid) > 1) {
        for (uint32_t row = 1; row <= grid.rows; row++) {
            for (uint32_t column = 1; column <= grid.columns; column++) {
                append_tile(s, to, language, place_label(s, row, column));
            }
            append(s, to, "\n");
        }
        append(s, to, "\n");
    }
    append_tile(s, to, language, tiling_token(s, language, "overview_token"));
    append(s, to, tiling_token(s, language, "boundary_token"));
}

struct prompt pictured_prompt(scope *s, const struct language *language,
                              const struct request *request, const json *messages) {
    struct prompt prompt = {0};
    checked_tiles(s, language, request->tiles ? json_integer(s, request->tiles) : NULL);
    json *shown = json_array(s);
    FOR_EACH(message, messages) {
        json_push(s, shown, with_bare_parts(s, language, request, message, &prompt));
    }
    size_t slots = tiles_in(&prompt) * tokens_per_tile(s, language);
    if (slots > language->context) {
        refuse_length(s, slots, language->context, true);
    }
    struct prompt_text text = chat_text(s, language, shown, request);
    string_list passages = split_at(s, text.text, tiling_token(s, language, "image_token"));
    if (passages.count - 1 != prompt.pictures.count) {
        refuse(s, "The chat template made %zu places for %zu pictures.", passages.count - 1,
               prompt.pictures.count);
    }
    builder whole = {0};
    append(s, &whole, passages.items[0]);
    for (size_t n = 0; n < prompt.pictures.count; n++) {
        append_picture(s, &whole, language, prompt.pictures.items[n].grid);
        append(s, &whole, passages.items[n + 1]);
    }
    text.text = built(&whole);
    prompt.ids = encode_prompt(s, language->controls, text, language->context);
    prompt.text = as_written(s, language->controls, text);
    return prompt;
}

void add_tiles(scope *s, const struct language *language, struct prompt *prompt) {
    if (!takes_pictures(language) || !prompt->is_chat) {
        return;
    }
    int32_t slot_id = (int32_t)tiling_number(s, language, "image_token_id", 0, INT32_MAX);
    size_t per_tile = tokens_per_tile(s, language);
    size_t slots = 0;
    for (size_t n = 0; n < prompt->ids.count; n++) {
        slots += prompt->ids.items[n] == slot_id;
    }
    if (slots != tiles_in(prompt) * per_tile) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The tokenizer does not keep %s as one token.",
             shortened(s, tiling_token(s, language, "image_token"), 80));
    }
    RESERVE(s, &prompt->tiles, tiles_in(prompt));
    for (size_t n = 0; n < prompt->pictures.count; n++) {
        struct gridded_picture each = prompt->pictures.items[n];
        cut_into_tiles(s, tiling_of(language), each.picture, each.grid,
                       prompt->tiles.items + prompt->tiles.count);
        prompt->tiles.count += tile_count(each.grid);
    }
    for (size_t n = 0, slot = 0; n < prompt->ids.count; n++) {
        if (prompt->ids.items[n] == slot_id) {
            prompt->keys.items[n] = prompt->tiles.items[slot++ / per_tile].key;
        }
    }
}
