// The job "many", which runs a list of replies as one batch. So no binding has a loop of its own.
#include "calls.h"
#include "session/batches/batch.h"
#include "text/fields.h"

struct many {
    const char *kind;
    const json *entries;
    // For each entry, where its pictures begin among the job's, and its result.
    size_t *first_picture;
    const char **results;
    // The entries that have been started, and those that have been found good.
    size_t started, checked;
    // NULL, or an entry that is only being checked.
    job *trial;
    job *running[MOST_CALLS];
    size_t entry_of[MOST_CALLS];
    uint32_t count;
};

static void free_replies(void *state) {
    struct many *many = state;
    edgekit_free_job(many->trial);
    while (many->count) {
        edgekit_free_job(many->running[--many->count]);
    }
}

static struct many *read_many(scope *s, job *whole) {
    struct fields in = {.object = whole->request};
    struct many *many = NEW(s, struct many);
    defer(s, free_replies, many);
    many->kind = json_text(typed_field(s, in, "kind", JSON_STRING));
    many->entries = typed_field(s, in, "replies", JSON_ARRAY);
    const struct job_kind *kind = many->kind ? job_kind_named(many->kind) : NULL;
    if (!kind || !kind->replies || !many->entries) {
        refuse(s, "This needs `replies`, and a `kind` of job that generates one.");
    }
    many->results = NEW_ARRAY(s, const char *, many->entries->count);
    many->first_picture = NEW_ARRAY(s, size_t, many->entries->count + 1);
    FOR_EACH(entry, many->entries) {
        size_t first = many->first_picture[entry_at];
        int64_t left = (int64_t)(whole->work.picture_count - first);
        if (!json_is(json_get(entry, "request"), JSON_OBJECT)) {
            refuse(s, "The reply at index %zu has no `request`.", entry_at);
        }
        many->first_picture[entry_at + 1] =
            first +
            (size_t)whole_field(s, (struct fields){.object = entry}, "pictures", 0, left, 0);
    }
    // The first ones all get as far as their prompts before any of them is computed.
    many->checked = whole->home->info.parallel;
    return many;
}

static job *start_entry(scope *s, job *whole, size_t entry) {
    const struct many *many = whole->state;
    edgekit_work work = whole->work;
    work.kind = many->kind;
    work.request = json_write(s, json_get(json_at(many->entries, entry), "request"));
    work.pictures += many->first_picture[entry];
    work.picture_count = many->first_picture[entry + 1] - many->first_picture[entry];
    job **owned = new_job(s, whole->home, &work);
    job *reply = *owned;
    *owned = NULL;
    return reply;
}

static void pass_on(scope *s, struct fault fault, size_t entry) {
    if (fault.code) {
        fault.message = format(s, "The prompt at index %zu: %s", entry, fault.message);
        fail_with(s, fault);
    }
}

// Takes one step of refusing a bad entry before any work. Says whether the event is for the caller.
static bool check_entry(scope *s, job *whole, edgekit_event *event) {
    struct many *many = whole->state;
    many->trial = many->trial ? many->trial : start_entry(s, whole, many->checked);
    pass_on(s, step_job(many->trial, event), many->checked);
    whole->delegate = many->trial;
    if (event->kind == EDGEKIT_PAUSE) {
        edgekit_free_job(many->trial);
        many->trial = whole->delegate = NULL;
        many->checked++;
    }
    return event->kind == EDGEKIT_PAUSE || event->kind == EDGEKIT_QUESTION;
}

// Takes one step of the batch, and says the same.
static bool run_entries(scope *s, job *whole, edgekit_event *event) {
    struct many *many = whole->state;
    while (many->count < whole->home->info.parallel && many->started < many->entries->count) {
        many->running[many->count] = start_entry(s, whole, many->started);
        many->entry_of[many->count++] = many->started++;
    }
    for (size_t n = 0; n < many->count; n++) {
        many->running[n]->is_stopped |= whole->is_stopped;
    }
    uint32_t index = 0;
    struct fault fault = step_batch(many->running, many->count, &index, event);
    if (index == many->count) {
        return true;
    }
    pass_on(s, fault, many->entry_of[index]);
    if (event->kind != EDGEKIT_DONE) {
        whole->delegate = many->running[index];
        return event->kind != EDGEKIT_CHUNK && event->kind != EDGEKIT_PAUSE;
    }
    many->results[many->entry_of[index]] = copied(IN_ARENA(s, &whole->arena), event->text);
    edgekit_free_job(many->running[index]);
    for (many->count--; index < many->count; index++) {
        many->running[index] = many->running[index + 1];
        many->entry_of[index] = many->entry_of[index + 1];
    }
    return false;
}

struct stepping {
    job *whole;
    edgekit_event *event;
    bool has_event;
};

static void take_step(scope *s, void *context) {
    struct stepping *stepping = context;
    job *whole = stepping->whole;
    struct many *many = whole->state =
        whole->state ? whole->state : read_many(IN_ARENA(s, &whole->arena), whole);
    whole->delegate = NULL;
    if (many->checked < many->entries->count) {
        stepping->has_event = check_entry(s, whole, stepping->event);
    } else if (many->count || many->started < many->entries->count) {
        stepping->has_event = run_entries(s, whole, stepping->event);
    } else {
        string_list results = {.items = many->results, .count = many->started};
        const char *text = format(s, "{\"replies\":[%s]}", joined(s, &results, ","));
        *stepping->event = (edgekit_event){.kind = EDGEKIT_DONE, .text = text};
        stepping->has_event = whole->has_ended = true;
    }
}

struct fault step_many(job *whole, edgekit_event *event) {
    struct stepping stepping = {whole, event, false};
    while (!stepping.has_event && !whole->fault.code) {
        clear_arena(&whole->scratch);
        whole->fault = attempt_all(&(scope){.arena = &whole->scratch}, take_step, &stepping);
    }
    return whole->fault.code ? give_news(whole, event) : (struct fault){0};
}
