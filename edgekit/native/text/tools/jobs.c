#include "jobs.h"

#include "format.h"

const json *write_calls_result(scope *s, job *job) {
    call_list calls = checked_calls(s, json_get(job->request, "calls"), "the request");
    json *shown = json_array(s);
    for (size_t n = 0; n < calls.count; n++) {
        json_push(s, shown, call_for_templates(s, &calls.items[n]));
    }
    const struct tool_format *syntax = read_tool_format(s, json_get(job->request, "format"));
    return JSON_OBJECT_OF(s, {"text", json_string(s, written_calls(s, syntax, shown))});
}
