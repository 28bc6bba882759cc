#include "embedding.h"

#include "bundle/bundle.h"
#include "text/fields.h"

// No more of a text is tokenized at once than this for each token that fits.
enum { MOST_CHARACTERS_PER_TOKEN = 128 };

enum pooling { POOL_MEAN, POOL_CLS, POOL_MAX };

// A text's token ids. Each window has the head, a run of the body, and the tail.
struct text_ids {
    id_list head, body, tail;
};

// What the tokenizer and the prompt put around every text.
struct frame {
    // The ids of the prompt alone, with the special ones before it.
    id_list opening;
    // How many special tokens follow a text.
    size_t ends;
};

struct embedding {
    const json *record, *texts, *truncates;
    size_t size, max_tokens;
    enum pooling pooling;
    const char *prompt;
    // How many tokens at a window's start are not pooled.
    size_t skipped;

    // Every text is tokenized before any is computed, so that a refusal comes early.
    LIST(struct text_ids) tokenized;
    // What is left to tokenize of the latest text.
    const char *rest;

    // The text that is being computed, and the run of its body that the window has.
    size_t index, run_start, run_count;
    id_list window;
    LIST(float) states;
    double *total;
    int64_t tokens;
};

static phase tokenize_next, open_window, compute_window, pool_window;

static id_list encoded(scope *s, const struct embedding *work, const char *text, bool is_marked) {
    if (json_is_true(json_get(work->record, "lowers_case"))) {
        const json *question = JSON_OBJECT_OF(s, {"ask", json_string(s, "lower_case")},
                                              {"text", json_string(s, text)});
        const json *answer = ask(s, question);
        text = json_text(json_get(answer, "text"));
        if (!text) {
            refuse(s, "The text cannot be put in lower case: %s", text_in(s, answer, "error"));
        }
    }
    return tokenize(s, text, is_marked);
}

static struct frame frame_of(scope *s, const struct embedding *work) {
    id_list bare = tokenize(s, "", true);
    size_t ends = bare.count - MIN(start_ids(s).count, bare.count);
    if (ends >= work->max_tokens) {
        lacks_key(s, "max_tokens");
    }
    id_list opening = encoded(s, work, work->prompt, true);
    opening.count -= MIN(ends, opening.count);
    return (struct frame){opening, ends};
}

static const char *prompt_of_request(scope *s, struct fields in, const json *record) {
    const char *name = text_field(s, in, "prompt_name");
    const char *text = text_field(s, in, "prompt");
    if (name && text) {
        refuse(s, "Give `prompt_name=` or `prompt=`, not both.");
    }
    name = name && *name ? name : json_text(json_get(record, "default_prompt"));
    if (text || !name) {
        return text ? text : "";
    }
    const json *prompts = json_get(record, "prompts");
    if (!json_get(prompts, name)) {
        bool has_any = json_is(prompts, JSON_OBJECT) && prompts->count;
        refuse(s, "This model has no prompt named '%s'. It has %s.", shortened(s, name, 80),
               has_any ? joined(s, &prompts->index->keys, ", ")
                       : "none, so give its text as `prompt=`");
    }
    return text_in(s, prompts, name);
}

static enum pooling pooling_in(scope *s, const json *record) {
    const char *name = text_in(s, record, "pooling");
    if (!IS_AMONG(name, "mean", "cls", "max")) {
        lacks_key(s, "pooling");
    }
    if (equal(name, "mean")) {
        return POOL_MEAN;
    }
    return equal(name, "cls") ? POOL_CLS : POOL_MAX;
}

static id_list slice(scope *s, id_list ids, size_t first, size_t end) {
    id_list part = {0};
    if (first < end) {
        PUSH_ALL(s, &part, ids.items + first, end - first);
    }
    return part;
}

static void check_texts(scope *s, const job *job, const json *texts) {
    FOR_EACH(text, texts) {
        if (!json_text(text)) {
            refuse(s, "The text at index %zu is not a string.", text_at);
        }
    }
    uint64_t needed = (uint64_t)texts->count * job->model->info.embedding_size;
    if (job->work.output_count < needed) {
        refuse(s, "The vectors need %s floats, and the output has %s.", with_commas(s, needed),
               with_commas(s, job->work.output_count));
    }
}

void start_embedding(scope *s, job *job) {
    static const char *const KEYS[] = {"texts", "prompt_name", "prompt", "truncate"};
    struct fields in = {job->request, NULL};
    refuse_unknown_fields(s, in, KEYS, COUNT_OF(KEYS));
    require_field(s, in, "texts");
    const struct language *language = &job->model->shared->language;
    struct embedding work = {
        .record = language->record,
        .texts = typed_field(s, in, "texts", JSON_ARRAY),
        .truncates = typed_field(s, in, "truncate", JSON_BOOL),
        .size = job->model->info.embedding_size,
        .max_tokens = language->context,
        .pooling = pooling_in(s, language->record),
        .prompt = prompt_of_request(s, in, language->record),
    };
    check_texts(s, job, work.texts);
    scope *lasting = IN_ARENA(s, &job->arena);
    const json *pools_prompt = json_get(work.record, "pools_prompt");
    if (*work.prompt && pools_prompt && !json_is_true(pools_prompt)) {
        work.skipped = frame_of(s, &work).opening.count;
    }
    work.total = NEW_ARRAY(lasting, double, work.size);
    work.rest = "";
    job->state = memcpy(NEW(lasting, struct embedding), &work, sizeof work);
    job->next = tokenize_next;
}

// Cuts a text before a space where it has any, so that its words keep their tokens.
static const char *first_passage(scope *s, const char *text, size_t most_characters) {
    const char *end = text;
    const char *space = NULL;
    for (size_t count = 0; *end && count < most_characters; count++) {
        space = *end == ' ' && count >= most_characters / 2 ? end : space;
        next_character(&end);
    }
    return first_bytes(s, text, (size_t)((*end && space ? space : end) - text));
}

// Tokenizes a text's first passage, after the prompt.
static void begin_text(scope *s, scope *lasting, struct embedding *work, const char *text) {
    const char *passage = first_passage(s, text, MOST_CHARACTERS_PER_TOKEN * work->max_tokens);
    const char *rest = text + strlen(passage);
    id_list ids = encoded(s, work, format(s, "%s%s", work->prompt, passage), true);
    // A text that fits is one window, and so is spared the questions about its frame.
    bool fits = ids.count <= work->max_tokens && !*rest;
    struct frame frame = fits ? (struct frame){0} : frame_of(s, work);
    size_t end = ids.count - MIN(frame.ends, ids.count);
    id_list tail = slice(lasting, ids, end, ids.count);
    size_t most = work->max_tokens - tail.count;
    size_t head = 0;
    if (fits || json_is_true(work->truncates)) {
        end = MIN(end, most);
        rest = "";
    } else if (work->truncates) {
        refuse(s,
               "The text at index %zu is over this model's %zu tokens. Leave out `truncate=` to "
               "embed all of it, or pass `truncate=True` to embed only its start.",
               work->tokenized.count, work->max_tokens);
    } else {
        // The prompt's last token may have merged with the text's first.
        while (head < MIN(frame.opening.count, end) &&
               frame.opening.items[head] == ids.items[head]) {
            head++;
        }
        if (head >= most) {
            refuse(s, "The prompt leaves no room in this model's %zu tokens.", work->max_tokens);
        }
    }
    PUSH(lasting, &work->tokenized,
         (struct text_ids){slice(lasting, ids, 0, head), slice(lasting, ids, head, end), tail});
    work->rest = rest;
}

static void tokenize_next(scope *s, job *job) {
    struct embedding *work = job->state;
    scope *lasting = IN_ARENA(s, &job->arena);
    if (is_cancelled(job)) {
        fail(s, EDGEKIT_CANCELLED, "The texts were not embedded: the work was cancelled.");
    }
    if (*work->rest) {
        const char *passage =
            first_passage(s, work->rest, MOST_CHARACTERS_PER_TOKEN * work->max_tokens);
        id_list ids = encoded(s, work, passage, false);
        id_list *body = &work->tokenized.items[work->tokenized.count - 1].body;
        PUSH_ALL(lasting, body, ids.items, ids.count);
        work->rest += strlen(passage);
    } else if (work->tokenized.count < work->texts->count) {
        begin_text(s, lasting, work, json_at(work->texts, work->tokenized.count)->text);
    } else {
        job->next = open_window;
    }
}

static void open_window(scope *s, job *job) {
    struct embedding *work = job->state;
    scope *lasting = IN_ARENA(s, &job->arena);
    if (work->index == work->tokenized.count) {
        finish_job(s, job, JSON_OBJECT_OF(s, {"tokens", json_integer(s, work->tokens)}));
        return;
    }
    const struct text_ids *text = &work->tokenized.items[work->index];
    size_t room = work->max_tokens - text->head.count - text->tail.count;
    work->run_count = MIN(room, text->body.count - work->run_start);
    work->window.count = 0;
    PUSH_ALL(lasting, &work->window, text->head.items, text->head.count);
    id_list run = slice(s, text->body, work->run_start, work->run_start + work->run_count);
    PUSH_ALL(lasting, &work->window, run.items, run.count);
    PUSH_ALL(lasting, &work->window, text->tail.items, text->tail.count);
    if (!work->window.count) {
        refuse(s, "The text at index %zu has no tokens.", work->index);
    }
    work->tokens += (int64_t)work->window.count;
    emit_chunk(s, job, JSON_OBJECT_OF(s, {"tokens", json_integer(s, (int64_t)work->window.count)}));
    job->next = compute_window;
}

static void compute_window(scope *s, job *job) {
    struct embedding *work = job->state;
    uint32_t tokens = (uint32_t)work->window.count;
    edgekit_call call = {.ids = work->window.items, .tokens = tokens, .rows = tokens};
    call.output_count = (uint64_t)tokens * work->size;
    call.output = RESERVE(IN_ARENA(s, &job->arena), &work->states, call.output_count);
    job->next = pool_window;
    compute(s, job, &job->model->parts[EDGEKIT_ENCODER], &call);
}

static void pool(const struct embedding *work, float *vector) {
    size_t first = MIN(work->skipped, work->window.count - 1);
    size_t rows = work->pooling == POOL_CLS ? 1 : work->window.count - first;
    const float *state = work->states.items + first * work->size;
    memcpy(vector, state, work->size * sizeof *vector);
    for (size_t row = 1; row < rows; row++) {
        state += work->size;
        for (size_t n = 0; work->pooling == POOL_MEAN && n < work->size; n++) {
            vector[n] += state[n];
        }
        for (size_t n = 0; work->pooling == POOL_MAX && n < work->size; n++) {
            vector[n] = state[n] > vector[n] || __builtin_isnan(state[n]) ? state[n] : vector[n];
        }
    }
    for (size_t n = 0; work->pooling == POOL_MEAN && n < work->size; n++) {
        vector[n] /= (float)rows;
    }
}

static void normalise(const struct embedding *work, float *vector) {
    if (!json_is_true(json_get(work->record, "normalises"))) {
        return;
    }
    double squares = 0;
    for (size_t n = 0; n < work->size; n++) {
        squares += (double)vector[n] * vector[n];
    }
    float length = (float)MAX(1e-12, __builtin_sqrt(squares));
    for (size_t n = 0; n < work->size; n++) {
        vector[n] /= length;
    }
}

// The windows of a text are averaged by how many of its own tokens they have.
static void pool_window(scope *s, job *job) {
    (void)s;
    struct embedding *work = job->state;
    float *vector = job->work.output + work->index * work->size;
    size_t length = work->tokenized.items[work->index].body.count;
    pool(work, vector);
    normalise(work, vector);
    if (work->run_count < length) {
        double share = (double)work->run_count / (double)length;
        for (size_t n = 0; n < work->size; n++) {
            work->total[n] = (work->run_start ? work->total[n] : 0) + vector[n] * share;
            vector[n] = (float)work->total[n];
        }
        normalise(work, vector);
    }
    work->run_start += work->run_count;
    if (work->run_start == length) {
        work->run_start = 0;
        work->index++;
    }
    job->next = open_window;
}
