// Reading a job's file.
#include "runner.h"

#include <stdio.h>
#include <string.h>

enum { MOST_JOB_BYTES = 64 << 20 };

static _Noreturn void refuse(const char *key) {
    give_up(BAD_INPUT, NULL, "The job has no usable `%s`.", key);
}

static uint32_t count_in(struct json job, const char *key, uint32_t fallback, uint32_t least,
                         uint32_t most) {
    struct json value = json_member(job, key);
    if (json_is_set(value) && !json_whole(value, least, most, &fallback)) {
        refuse(key);
    }
    return fallback;
}

static double seconds_in(struct json job, const char *key, double fallback, double most) {
    struct json value = json_member(job, key);
    if (json_is_set(value) &&
        !(json_number(value, &fallback) && fallback > 0 && fallback <= most)) {
        refuse(key);
    }
    return fallback;
}

static enum workload workload_in(struct json job) {
    const char *const names[] = {"fixed", "conversation", "sustained", "check"};
    struct json value = json_member(job, "workload");
    for (enum workload workload = FIXED; workload <= CHECK; workload++) {
        if (!json_is_set(value) || json_equals(value, names[workload])) {
            return workload;
        }
    }
    refuse("workload");
}

// A relative path starts from the job file's folder.
static void find_bundle(struct json job, const char *job_path, char folder[PATH_BYTES]) {
    char given[PATH_BYTES];
    const char *last_slash = strrchr(job_path, '/');
    int is_text = json_text(json_member(job, "bundle"), given, sizeof given);
    int start = last_slash && given[0] != '/' ? (int)(last_slash + 1 - job_path) : 0;
    if (!is_text || snprintf(folder, PATH_BYTES, "%.*s%s", start, job_path, given) >= PATH_BYTES) {
        refuse("bundle");
    }
}

void read_job(const char *path, struct job *job) {
    size_t size_bytes = 0;
    const char *content = map_file(path, &size_bytes);
    struct json root = json_read(size_bytes <= MOST_JOB_BYTES ? content : NULL, size_bytes);
    if (!root.at) {
        give_up(BAD_INPUT, NULL, "%s cannot be read, or is not JSON of at most 64 MB.", path);
    }
    count_in(root, "version", 1, 1, 1);
    const char *const lacking[] = {"draft", "prompt_lookup", "kv_budget", "kv_policy",
                                   "performance_mode"};
    for (size_t n = 0; n < sizeof lacking / sizeof *lacking; n++) {
        if (json_is_set(json_member(root, lacking[n]))) {
            give_up(BAD_INPUT, NULL, "The native runner has no `%s`.", lacking[n]);
        }
    }
    find_bundle(root, path, job->bundle);
    job->workload = workload_in(root);
    job->threads = count_in(root, "threads", 0, 1, UINT32_MAX);
    job->prompt_tokens = count_in(root, "prompt_tokens", 512, 1, INT32_MAX);
    job->new_tokens = count_in(root, "new_tokens", 128, 1, INT32_MAX);
    job->warmup = count_in(root, "warmup", 1, 0, 10000);
    job->repeats = count_in(root, "repeats", 5, 1, 10000);
    job->duration_s = seconds_in(root, "duration_s", 600, 86400);
    job->phase_s = seconds_in(root, "phase_s", 0, 3600);
    job->manifest_sha256 = json_member(root, "manifest_sha256");
    job->conversation_ids = json_member(root, "conversation_ids");
    job->stop_ids = json_member(root, "stop_ids");
    if (job->workload == CONVERSATION && !json_first(json_first(job->conversation_ids)).at) {
        refuse("conversation_ids");
    }
}
