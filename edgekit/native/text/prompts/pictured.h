// Pictures in a prompt: their place in the messages, and their tokens.
#pragma once

#include "prompt.h"

// Says whether the record has a tiling and a chat template. The language need not be loaded.
bool takes_pictures(const struct language *language);
// Returns the spellings of all tokens that may stand for a picture, or "" if it takes none.
const char *picture_markup(scope *s, const struct language *language);

size_t pictures_in(const json *message);
// Returns messages that have a part for each of so many pictures. If they had none, the parts go
// before the text of the last user message.
const json *with_picture_parts(scope *s, const json *messages, size_t picture_count);

// Fills in a prompt's ids, text and pictures. The messages' picture parts stand for the
// request's first pictures.
struct prompt pictured_prompt(scope *s, const struct language *language,
                              const struct request *request, const json *messages);
// Cuts a checked prompt's pictures into tiles, and gives their tokens the tiles' keys. That is slow
// for a photo, so it comes after the last question.
void add_tiles(scope *s, const struct language *language, struct prompt *prompt);
