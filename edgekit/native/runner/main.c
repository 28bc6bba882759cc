// edgekit-runner JOB.json: a job from its start to its last event.
#include "base/sha256.h"
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>

struct task {
    struct job job;
    struct bundle bundle;
};

static void say_started(void) {
    begin_event("started");
    put_number("monotonic_s", monotonic_s());
    put_number("unix_s", unix_s());
    char versions[256];
    join(versions, sizeof versions,
         WORDS("{\"runner\":\"native\",\"engine\":\"", edgekit_build(), "\"}"));
    put_value("versions", versions);
    end_event();
}

// Returns the peak of resident memory so far, or 0 if the system does not say.
static double peak_rss_bytes(void) {
    return 1024 * strtod(own_status("VmHWM").text, NULL);
}

static void put_bytes(const char *key, double bytes) {
    put_value(key, bytes > 0 ? decimal((uint64_t)bytes).digits : "null");
}

static void say_loaded(const struct work *work, struct json manifest, double load_s,
                       struct verdict verdict, double own_bytes) {
    const edgekit_info *info = edgekit_describe(work->model);
    const char *const copied[] = {"task", "target", "quant"};
    begin_event("loaded");
    for (size_t n = 0; n < sizeof copied / sizeof *copied; n++) {
        struct fact value;
        json_text(json_member(manifest, copied[n]), value.text, sizeof value.text);
        put_text(copied[n], value.text);
    }
    put_text("cpu", cpu_name().text);
    put_text("cores", own_status("Cpus_allowed_list").text);
    put_text("kernels", info->kernels);
    put_number("threads", info->threads);
    put_number("context", info->context);
    put_number("load_s", load_s);
    put_number("reference_kl", verdict.kl);
    put_value("equal_bits", verdict.equal_bits ? "true" : "false");
    put_bytes("libraries_rss_bytes", own_bytes);
    end_event();
}

static uint64_t idle(void *job) {
    rest(((const struct job *)job)->phase_s);
    return 0;
}

static uint64_t load_again(void *subject) {
    const struct task *task = subject;
    struct work work = {.job = &task->job};
    load_work(&work, &task->bundle);
    close_work(&work);
    return 0;
}

// Hashing would warm the device before its trials, and their reference shows damaged weights too.
static void open_bundle(struct task *task) {
    const struct job *job = &task->job;
    struct bundle *bundle = &task->bundle;
    edgekit_error error;
    expect(bundle_open(bundle, job->bundle, job->workload == CHECK, &error), &error);
    if (json_is_set(job->manifest_sha256) &&
        !json_equals(job->manifest_sha256, sha256(bundle->content, bundle->content_bytes).hex)) {
        give_up(BAD_INPUT, NULL, "%s was replaced after this job was planned. Start again.",
                job->bundle);
    }
}

// Returns the peak of resident memory in bytes, or 0.
static double measure(struct task *task) {
    struct work work = {.job = &task->job};
    double own_bytes = peak_rss_bytes();
    double start_s = monotonic_s();
    load_work(&work, &task->bundle);
    double load_s = monotonic_s() - start_s;
    struct verdict verdict = check_reference(work.model, &task->bundle, task->job.bundle);
    say_loaded(&work, task->bundle.manifest, load_s, verdict, own_bytes);
    if (task->job.workload != CHECK) {
        run_trials(&work, &task->bundle);
    }
    close_work(&work);
    return peak_rss_bytes();
}

int main(int count, char **words) {
    if (count != 2 || words[1][0] == '-') {
        (void)fprintf(stderr, "Usage: edgekit-runner JOB.json\nBuild: %s\n", edgekit_build());
        return BAD_INPUT;
    }
    static struct task task;
    struct job *job = &task.job;
    read_job(words[1], job);
    double asleep_before_s = asleep_s();
    say_started();
    if (job->phase_s > 0) { // Before any work has warmed the device.
        run_phase("idle", idle, job, 0);
    }
    open_bundle(&task);
    double peak_bytes = measure(&task);
    if (job->phase_s > 0 && job->workload != SUSTAINED) {
        run_phase("load", load_again, &task, job->phase_s);
    }
    begin_event("finished");
    put_bytes("peak_rss_bytes", peak_bytes);
    put_number("slept_s", asleep_s() - asleep_before_s);
    end_event();
    return 0;
}
