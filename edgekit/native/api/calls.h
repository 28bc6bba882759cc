// What every function of edgekit.h is made of.
#pragma once

#include "session/job.h"

// Runs `work` in a scope of its own, and reports its fault.
edgekit_code api_call(edgekit_error *error, void (*work)(scope *s, void *context), void *context);
// Does the same on a model, which may be NULL. What `work` allocates lasts until the next such
// call.
edgekit_code returning_call(edgekit_model *model, edgekit_error *error,
                            void (*work)(scope *s, void *context), void *context);
edgekit_code report(edgekit_error *error, struct fault fault);

// Refuses a pointer that is NULL.
void require(scope *s, const void *pointer, const char *name);
// Also refuses a text that is not UTF-8.
void require_utf8(scope *s, const char *text, const char *name);
void require_zeros(scope *s, const void *reserved, size_t size_bytes, const char *name);

// Makes a job, which is freed with the arena of `s` unless `*owned` is then set to NULL.
job **new_job(scope *s, edgekit_model *model, const edgekit_work *work);
// Works until a job has an event. The second is for the kind "many", in many.c.
struct fault step_any(job *job, edgekit_event *event);
struct fault step_many(job *whole, edgekit_event *event);
// Runs a job to its end, and returns its result. `on_chunk` may be NULL.
const char *run_work(scope *s, edgekit_model *model, const edgekit_work *work,
                     int (*on_chunk)(const char *chunk, void *context), void *context);
// Does the same for a request and a result as values.
const json *run_request(scope *s, edgekit_model *model, edgekit_work work, const json *request);
