#include "client_keys.h"

// Other servers' names for keys that edgekit serves.
static const struct {
    const char *theirs, *ours;
} OTHER_NAMES[] = {
    {"repeat_penalty", "repetition_penalty"},
    {"n_predict", "max_tokens"},
    {"num_predict", "max_tokens"},
    {"max_new_tokens", "max_tokens"},
};

// Keys that are not served, with the values that change nothing, as JSON.
static const struct {
    const char *key, *values;
} IDLE_VALUES[] = {
    {"best_of", "[1]"},
    {"typical_p", "[1]"},
    {"typ_p", "[1]"},
    {"tfs_z", "[1]"},
    {"length_penalty", "[1]"},
    {"min_tokens", "[0]"},
    {"mirostat", "[0, false]"},
    {"top_a", "[0]"},
    {"n_probs", "[0]"},
    {"dry_multiplier", "[0]"},
    {"xtc_probability", "[0]"},
    {"dynatemp_range", "[0]"},
    {"functions", "[[]]"},
    {"lora", "[[]]"},
    {"documents", "[[]]"},
    {"stop_token_ids", "[[]]"},
    {"top_n_sigma", "[-1, 0]"},
    {"min_keep", "[0, 1]"},
    {"repeat_last_n", "[-1]"},
    {"reasoning_budget", "[-1]"},
    {"reasoning_format", "[\"auto\", \"deepseek\"]"},
    {"include_reasoning", "[true, 1]"},
    {"echo", "[false, 0]"},
    {"suffix", "[\"\"]"},
    {"skip_special_tokens", "[true, 1]"},
    {"function_call", "[\"none\", \"auto\"]"},
    {"modalities", "[[\"text\"]]"},
};

// Says whether a key only labels a request, asks for storage or tunes a server.
static bool is_label(const char *key) {
    return IS_AMONG(key, "metadata", "store", "service_tier", "request_id",
                    "prompt_cache_retention", "keep_alive", "session_id", "chat_id", "priority",
                    "id_slot", "timings_per_token", "return_progress", "prediction", "num_thread",
                    "num_gpu", "num_batch", "use_mmap", "use_mlock");
}

// Says whether a key tunes a sampler that is off. Another key would turn that sampler on.
static bool tunes_idle_sampler(const json *request, const char *key) {
    if (equal(key, "repeat_last_n")) {
        return json_double(json_get(request, "repetition_penalty"), 1) == 1;
    }
    return IS_AMONG(key, "mirostat_tau", "mirostat_eta", "xtc_threshold", "dynatemp_exponent",
                    "dry_base", "dry_allowed_length", "dry_penalty_last_n",
                    "dry_sequence_breakers");
}

static bool is_idle(scope *s, const char *key, const json *value) {
    for (size_t n = 0; n < COUNT_OF(IDLE_VALUES); n++) {
        if (!equal(key, IDLE_VALUES[n].key)) {
            continue;
        }
        const char *values = IDLE_VALUES[n].values;
        FOR_EACH(idle, json_read_start(s, &values, (struct json_rules){.name = key})) {
            if (json_equal(idle, value)) {
                return true;
            }
        }
    }
    return false;
}

static const json *respelled(scope *s, const json *given) {
    json *kept = json_object(s);
    FOR_EACH(value, given) {
        json_set(s, kept, json_key(given, value_at), json_is_given(value) ? value : NULL);
    }
    for (size_t n = 0; n < COUNT_OF(OTHER_NAMES); n++) {
        const char *theirs = OTHER_NAMES[n].theirs;
        const char *ours = OTHER_NAMES[n].ours;
        const json *value = json_get(kept, theirs);
        if (!value) {
            continue;
        }
        if (json_get(kept, ours) && !json_equal(json_get(kept, ours), value)) {
            refuse(s, "%s and %s are one setting, and differ. Give one.", theirs, ours);
        }
        kept = json_copy(s, kept, theirs);
        json_set(s, kept, ours, value);
    }
    return kept;
}

const json *served_keys(scope *s, const json *given, bool (*is_served)(const char *key)) {
    const json *request = respelled(s, given);
    json *served = json_object(s);
    FOR_EACH(value, request) {
        const char *key = json_key(request, value_at);
        if (is_served(key)) {
            json_set(s, served, key, value);
        } else if (!is_label(key) && !tunes_idle_sampler(request, key) && !is_idle(s, key, value)) {
            refuse(s, "edgekit does not support %s. Leave it out.", shortened(s, key, 80));
        }
    }
    return served;
}
