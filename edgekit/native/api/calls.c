#include "calls.h"

enum { MOST_REQUEST_BYTES = 256 << 20, MOST_PICTURES = 4096 };

edgekit_code report(edgekit_error *error, struct fault fault) {
    if (error && fault.code) {
        size_t length = MIN(strlen(fault.message), sizeof error->message - 1);
        while (length && (fault.message[length] & 0xC0) == 0x80) { // No character is cut in two.
            length--;
        }
        error->code = fault.code;
        for (size_t n = 0; n < length; n++) { // A message may quote a file, and reach a terminal.
            uint8_t byte = (uint8_t)fault.message[n];
            bool is_control = (byte < ' ' && byte != '\n') || byte == 0x7F;
            error->message[n] = (char)(is_control ? '?' : byte);
        }
        error->message[length] = 0;
    }
    return fault.code;
}

edgekit_code api_call(edgekit_error *error, void (*work)(scope *s, void *context), void *context) {
    struct arena arena = {0};
    edgekit_code code = report(error, attempt_all(&(scope){.arena = &arena}, work, context));
    clear_arena(&arena);
    return code;
}

edgekit_code returning_call(edgekit_model *model, edgekit_error *error,
                            void (*work)(scope *s, void *context), void *context) {
    if (!model) {
        return report(error, (struct fault){EDGEKIT_BAD_ARGUMENT, "The model is NULL.", NULL});
    }
    struct arena earlier = model->returned; // This call's arguments may lie in it.
    model->returned = (struct arena){0};
    edgekit_code code =
        report(error, attempt_all(&(scope){.arena = &model->returned}, work, context));
    clear_arena(&earlier);
    return code;
}

void require(scope *s, const void *pointer, const char *name) {
    if (!pointer) {
        refuse(s, "The %s is NULL.", name);
    }
}

void require_utf8(scope *s, const char *text, const char *name) {
    require(s, text, name);
    for (const char *at = text, *end = at + strlen(at); at < end;) {
        size_t size_bytes = character_bytes(at, (size_t)(end - at));
        if (!size_bytes) {
            refuse(s, "The %s is not UTF-8 at byte %zu.", name, (size_t)(at - text));
        }
        at += size_bytes;
    }
}

void require_zeros(scope *s, const void *reserved, size_t size_bytes, const char *name) {
    for (size_t n = 0; n < size_bytes; n++) {
        if (((const uint8_t *)reserved)[n]) {
            refuse(s, "The reserved fields of the %s are not zeros. Start from {0}.", name);
        }
    }
}

static void give_result(scope *s, job *job) {
    finish_job(s, job, job_kind_named(job->work.kind)->result(s, job));
}

static const char *noun_of(const char *task) {
    if (IS_AMONG(task, "text", "words")) {
        return "a language";
    }
    return equal(task, "embedding") ? "an embedding" : equal(task, "graph") ? "a vision" : "such a";
}

static const struct job_kind *checked_kind(scope *s, const edgekit_model *model,
                                           const edgekit_work *work) {
    require(s, work->kind, "kind of job");
    const struct job_kind *kind = job_kind_named(work->kind);
    if (!kind) {
        refuse(s, "There is no kind of job named %s.", shortened(s, work->kind, 80));
    }
    const char *task = model->info.task;
    const char *family = model->shared->meaning ? "graph" : "words";
    if (kind->task && !IS_AMONG(kind->task, task, family)) {
        fail(s, EDGEKIT_UNSUPPORTED, "%s is not %s model: its task is %s.",
             model->shared->bundle.folder, noun_of(kind->task), task);
    }
    return kind;
}

static const json *read_work(scope *s, const edgekit_work *work, const struct job_kind *kind) {
    require_zeros(s, work->reserved, sizeof work->reserved, "work");
    require(s, work->request, "request");
    if (work->picture_count > MOST_PICTURES) {
        refuse(s, "A request can have at most %d pictures.", MOST_PICTURES);
    }
    require(s, work->picture_count ? (const void *)work->pictures : work, "array of pictures");
    require(s, work->output_count ? (const void *)work->output : work, "output");
    require(s, work->byte_count ? (const void *)work->bytes : work, "array of bytes");
    size_t size_bytes = strlen(work->request);
    if (size_bytes > MOST_REQUEST_BYTES) {
        refuse(s, "The request is over %d MB.", MOST_REQUEST_BYTES >> 20);
    }
    struct json_rules rules = {.name = "The request", .most_values = kind->most_values};
    const json *request = json_read(s, work->request, size_bytes, rules);
    if (!json_is(request, JSON_OBJECT)) {
        refuse(s, "The request must be a JSON object.");
    }
    return request;
}

static void free_if_owned(void *owned) {
    edgekit_free_job(*(job **)owned);
}

job **new_job(scope *s, edgekit_model *model, const edgekit_work *work) {
    require(s, model, "model");
    require(s, work, "work");
    const struct job_kind *kind = checked_kind(s, model, work);
    job **owned = NEW(s, job *);
    defer(s, free_if_owned, (void *)owned);
    job *job = *owned = calloc(1, sizeof *job);
    if (!job) {
        fail(s, EDGEKIT_OUT_OF_MEMORY, "There is not enough memory for this.");
    }
    scope *lasting = IN_ARENA(s, &job->request_arena);
    job->request = read_work(lasting, work, kind);
    job->work = (edgekit_work){
        .kind = kind->name,
        .picture_count = work->picture_count,
        .output = work->output,
        .output_count = work->output_count,
        .bytes = work->bytes,
        .byte_count = work->byte_count,
        .tensors = work->tensors,
        .path = work->path ? copied(lasting, work->path) : NULL,
        .client = work->client ? copied(lasting, work->client) : NULL,
    };
    edgekit_picture *pictures = NEW_ARRAY(lasting, edgekit_picture, work->picture_count);
    copy_bytes(pictures, work->pictures, work->picture_count * sizeof *pictures);
    for (size_t n = 0; n < work->picture_count; n++) {
        if (pictures[n].chroma) {
            pictures[n].chroma =
                memcpy(NEW(lasting, edgekit_chroma), pictures[n].chroma, sizeof(edgekit_chroma));
        }
    }
    job->work.pictures = pictures;
    job->home = job->model = model;
    job->serial = ++model->jobs_started;
    job->next = kind->start ? kind->start : give_result;
    job->questions.caller_answers = model->shared->caller_answers;
    job->questions.crate = model->shared->crate;
    return owned;
}

struct fault step_any(job *job, edgekit_event *event) {
    return equal(job->work.kind, "many") ? step_many(job, event) : step_job(job, event);
}

static void note_warning(scope *s, edgekit_model *model, const char *warning) {
    if (!equal(model->info.notice, warning)) {
        model->info.notice = copied(IN_ARENA(s, &model->arena), warning);
    }
}

const char *run_work(scope *s, edgekit_model *model, const edgekit_work *work,
                     int (*on_chunk)(const char *chunk, void *context), void *context) {
    job **owned = new_job(s, model, work);
    job *job = *owned;
    edgekit_event event = {0};
    while (!job->has_ended) {
        struct fault fault = step_any(job, &event);
        if (fault.code) {
            fail(s, fault.code, "%s", fault.message);
        }
        if (event.kind == EDGEKIT_CHUNK && on_chunk && on_chunk(event.text, context)) {
            on_chunk = NULL;
            edgekit_stop(job);
        } else if (event.kind == EDGEKIT_WARNING) {
            note_warning(s, model, event.text);
        } else if (event.kind == EDGEKIT_QUESTION || event.kind == EDGEKIT_COMPUTE) {
            refuse(s, "This job needs its host, which must step it with edgekit_step.");
        }
    }
    const char *result = copied(s, event.text);
    free_job(job);
    *owned = NULL;
    return result;
}

const json *run_request(scope *s, edgekit_model *model, edgekit_work work, const json *request) {
    work.request = json_write(s, request);
    const char *result = run_work(s, model, &work, NULL, NULL);
    return json_read(s, result, strlen(result), (struct json_rules){.name = "The result"});
}
