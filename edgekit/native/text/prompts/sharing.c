// What a prompt may share with the sequences that were computed before it.
//
// Reuse shows, in the count of cached tokens and in the time. A caller who may reuse token by token
// can therefore read an earlier prompt, by guessing one token after another. Digests of whole
// messages give nothing away.
#include "chat.h"
#include "encoding.h"
#include "messages.h"
#include "pictured.h"
#include "pictures/frames.h"
#include "text/questions.h"

// Returns a copy in which each object has its keys in order, so that equal values are spelled
// alike.
static const json *with_sorted_keys(scope *s, const json *value) {
    if (!json_count(value)) {
        return value;
    }
    if (json_is(value, JSON_ARRAY)) {
        json *array = json_array(s);
        FOR_EACH(item, value) {
            json_push(s, array, with_sorted_keys(s, item));
        }
        return array;
    }
    string_list keys = sorted_texts(s, &value->index->keys);
    json *object = json_object(s);
    for (size_t n = 0; n < keys.count; n++) {
        json_set(s, object, keys.items[n], with_sorted_keys(s, json_get(value, keys.items[n])));
    }
    return object;
}

static struct digest digest_of_text(const char *text) {
    return sha256(text, strlen(text));
}

struct digest digest_of_message(scope *s, const json *message) {
    return digest_of_text(json_write(s, with_sorted_keys(s, message)));
}

// Returns a digest that also covers a text.
static struct digest covering(scope *s, struct digest digest, const char *text) {
    return digest_of_text(format(s, "%s %s", digest.hex, text));
}

digest_list digests_of(scope *s, const struct request *request, const json *messages, id_list ids) {
    digest_list digests = {0};
    if (!messages) { // Raw text counts as one message.
        PUSH(s, &digests, digest_of_message(s, json_of_ids(s, ids.items, ids.count)));
        return digests;
    }
    const edgekit_picture *picture = request->pictures;
    FOR_EACH(message, messages) {
        struct digest digest = digest_of_message(s, message);
        for (size_t count = pictures_in(message); count; count--) {
            digest = covering(s, digest, picture_identity(s, picture++));
        }
        PUSH(s, &digests, digest);
    }
    // The rest of the request also reaches the prompt, so it must be equal too.
    const json *rest = JSON_OBJECT_OF(s, {"variables", request->template_variables},
                                      {"tools", tools_for_templates(s, request->tools)},
                                      {"tiles", json_integer(s, request->tiles)});
    digests.items[0] = covering(s, digests.items[0], digest_of_message(s, rest).hex);
    if (request->continues) {
        struct digest *last = &digests.items[digests.count - 1];
        *last = covering(s, *last, "continued");
    }
    return digests;
}

// The prompts come of the same request, so the same tokens stand for the same pictures in both.
static size_t shared_ids(const struct prompt *one, const struct prompt *other, size_t most) {
    most = MIN(most, MIN(one->ids.count, other->ids.count));
    size_t count = 0;
    while (count < most && one->ids.items[count] == other->ids.items[count]) {
        count++;
    }
    return count;
}

// Conversations that have the same opening, and then a message like `follower` with any text.
struct family {
    const struct language *language;
    struct request request;
    const json *opening, *follower;
    // The follower's text in one of them, and the prompt that it gives.
    const char *text;
    struct prompt prompt;
};

static void encode_member(scope *s, void *context) {
    struct family *family = context;
    json *messages = json_copy(s, family->opening, NULL);
    json_push(s, messages, with_content(s, family->follower, json_string(s, family->text)));
    messages = checked_messages(s, messages, takes_pictures(family->language));
    family->prompt = prompt_of_messages(s, family->language, &family->request, messages);
}

// Leaves in `prompt` the start that the whole family shares.
static void find_shared_start(scope *s, void *context) {
    need_text(s);
    static const char *const TEXTS[] = {"A", "1", " ", "\n\nA"};
    struct family *family = context;
    family->request.continues = false;
    struct prompt prompts[COUNT_OF(TEXTS)];
    for (size_t n = 0; n < COUNT_OF(TEXTS); n++) {
        // One that waits does not hold up the others, so all four ask in the same rounds.
        family->text = TEXTS[n];
        struct fault fault = attempt_all(s, encode_member, family);
        if (fault.code && !open_question(s->questions)) {
            fail_with(s, fault);
        }
        prompts[n] = family->prompt;
    }
    settle(s);
    size_t count = SIZE_MAX;
    for (size_t n = 1; n < COUNT_OF(TEXTS); n++) {
        count = shared_ids(&prompts[0], &prompts[n], count);
    }
    family->prompt = (struct prompt){prompts[0].ids, .keys = prompts[0].keys};
    family->prompt.ids.count = family->prompt.keys.count = count;
}

size_t tokens_of_messages(scope *s, struct language *language, const struct request *request,
                          const struct prompt *prompt, size_t count) {
    const json *messages = messages_of(s, language, request);
    const json *next = json_at(messages, count);
    if (!next) {
        return prompt->ids.count;
    }
    json *opening = json_array(s);
    PUSH_ALL(s, opening, messages->items, count);
    const json *follower = JSON_OBJECT_OF(s, {"role", json_get(next, "role")},
                                          {"tool_call_id", json_get(next, "tool_call_id")});
    struct family family = {language, *request, opening, follower, NULL, {}};
    // The template may take no conversation that ends there.
    bool is_refused = attempt(s, find_shared_start, &family).code != EDGEKIT_OK;
    return is_refused ? 0 : shared_ids(prompt, &family.prompt, SIZE_MAX);
}

struct opening opening_of(scope *s, struct language *language, const struct request *request) {
    if (request->picture_count) {
        refuse(s, "An opening cannot hold pictures.");
    }
    const json *given = request->prompt;
    if (!json_is(json_at(given, 0), JSON_OBJECT)) {
        struct prompt whole = json_text(given) ? prompt_of_text(s, language, given->text, true)
                                               : prompt_of_ids(s, language, given, 1);
        return (struct opening){whole, whole.ids.count};
    }
    const json *messages = messages_of(s, language, request);
    const json *follower = JSON_OBJECT_OF(s, {"role", json_string(s, "user")});
    struct family family = {language, *request, messages, follower, NULL, {}};
    find_shared_start(s, &family);
    struct prompt shared = checked_prompt(s, language, family.prompt, 1);
    if (!has_role(json_at(messages, messages->count - 1), "user")) {
        return (struct opening){shared, shared.ids.count};
    }
    // Such an opening may come as a whole prompt too.
    struct prompt asked = prompt_of_messages(s, language, &family.request, messages);
    return (struct opening){shared, shared_ids(&asked, &shared, asked.keys.count - 1) + 1};
}
