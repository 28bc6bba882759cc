#include "fields.h"

#include "scanning.h"

static const char *const KINDS[] = {
    [JSON_BOOL] = "boolean", [JSON_NUMBER] = "number",     [JSON_STRING] = "string",
    [JSON_ARRAY] = "list",   [JSON_OBJECT] = "dictionary",
};

static const char *place_of(scope *s, struct fields in, const char *key) {
    const char *shown = key ? shortened(s, key, 80) : NULL;
    return in.place && shown ? format(s, "%s.%s", in.place, shown) : shown ? shown : in.place;
}

void refuse_field(scope *s, struct fields in, const char *key, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    const char *cause = format_list(s, pattern, values);
    va_end(values);
    const char *place = place_of(s, in, key);
    refuse(s, "The request is not valid. %s%s%s.", place ? place : "", place ? ": " : "", cause);
}

static const char *listed(scope *s, const char *const *words, size_t count) {
    return joined(s, &(string_list){.items = (const char **)words, .count = count}, ", ");
}

void refuse_unknown_fields(scope *s, struct fields in, const char *const *known, size_t count) {
    FOR_EACH(value, in.object) {
        const char *key = json_key(in.object, value_at);
        if (!is_among(key, known, count)) {
            refuse_field(s, in, key, "unknown key; the keys are %s", listed(s, known, count));
        }
    }
}

void require_field(scope *s, struct fields in, const char *key) {
    if (!json_is_given(json_get(in.object, key))) {
        refuse_field(s, in, key, "Field required");
    }
}

const json *typed_field(scope *s, struct fields in, const char *key, enum json_kind kind) {
    const json *value = json_get(in.object, key);
    if (json_is_given(value) && value->kind != kind) {
        refuse_field(s, in, key, "Input should be a valid %s", KINDS[kind]);
    }
    return json_is_given(value) ? value : NULL;
}

const char *text_field(scope *s, struct fields in, const char *key) {
    return json_text(typed_field(s, in, key, JSON_STRING));
}

bool flag_field(scope *s, struct fields in, const char *key, bool otherwise) {
    const json *value = typed_field(s, in, key, JSON_BOOL);
    return value ? json_is_true(value) : otherwise;
}

static void check_range(scope *s, struct fields in, const char *key, double number, double least,
                        double most) {
    if (number < least) {
        refuse_field(s, in, key, "Input should be greater than or equal to %g", least);
    }
    if (number > most) {
        refuse_field(s, in, key, "Input should be less than or equal to %g", most);
    }
}

double number_field(scope *s, struct fields in, const char *key, double least, double most,
                    double otherwise) {
    double number = json_double(typed_field(s, in, key, JSON_NUMBER), otherwise);
    if (!__builtin_isfinite(number)) {
        refuse_field(s, in, key, "Input should be a finite number");
    }
    check_range(s, in, key, number, least, most);
    return number;
}

static bool is_digits(const char *text) {
    return *text && !text[strspn(text, DIGITS)];
}

int64_t whole_field(scope *s, struct fields in, const char *key, int64_t least, int64_t most,
                    int64_t otherwise) {
    const json *value = json_get(in.object, key);
    if (!json_is_given(value)) {
        return otherwise;
    }
    int64_t number = 0;
    if (!json_whole(value, INT64_MIN, INT64_MAX, &number)) {
        if (value->kind != JSON_NUMBER || !is_digits(value->text + (*value->text == '-'))) {
            refuse_field(s, in, key, "Input should be a valid integer");
        }
        number = *value->text == '-' ? INT64_MIN : INT64_MAX;
    }
    check_range(s, in, key, (double)number, (double)least, (double)most);
    return number;
}

uint64_t wrapped_field(scope *s, struct fields in, const char *key, uint64_t otherwise) {
    int64_t fitting = whole_field(s, in, key, INT64_MIN, INT64_MAX, (int64_t)otherwise);
    const json *value = typed_field(s, in, key, JSON_NUMBER);
    if (!value || (fitting > INT64_MIN && fitting < INT64_MAX)) {
        return (uint64_t)fitting;
    }
    uint64_t size = 0;
    for (const char *digit = value->text + (fitting < 0); *digit; digit++) {
        size = size * 10 + (uint64_t)(*digit - '0');
    }
    return fitting < 0 ? -size : size;
}

const char *choice_field(scope *s, struct fields in, const char *key, const char *const *choices,
                         size_t count) {
    const json *value = json_get(in.object, key);
    if (json_is_given(value) && !is_among(json_text(value), choices, count)) {
        refuse_field(s, in, key, "Input should be one of %s", listed(s, choices, count));
    }
    return json_text(value);
}

const json *container_field(scope *s, struct fields in, const char *key, enum json_kind kind,
                            size_t most) {
    const json *value = typed_field(s, in, key, kind);
    if (json_count(value) > most) {
        refuse_field(s, in, key, "Input should have at most %zu items, not %zu", most,
                     json_count(value));
    }
    return value;
}

string_list texts_field(scope *s, struct fields in, const char *key) {
    string_list texts = {0};
    const char *lone = json_text(json_get(in.object, key));
    if (lone) {
        PUSH(s, &texts, lone);
        return texts;
    }
    FOR_EACH(item, typed_field(s, in, key, JSON_ARRAY)) {
        if (!json_text(item)) {
            refuse_field(s, in, format(s, "%s.%zu", key, item_at),
                         "Input should be a valid string");
        }
        PUSH(s, &texts, item->text);
    }
    return texts;
}

struct fields inner_fields(scope *s, struct fields in, const char *key) {
    return (struct fields){typed_field(s, in, key, JSON_OBJECT), place_of(s, in, key)};
}

struct fields item_fields(scope *s, struct fields in, const char *key, size_t position) {
    struct fields item = {json_at(json_get(in.object, key), position),
                          format(s, "%s.%zu", place_of(s, in, key), position)};
    if (!json_is(item.object, JSON_OBJECT)) {
        refuse_field(s, item, NULL, "Input should be a valid dictionary");
    }
    return item;
}

bool has_content(const json *value) {
    return json_count(value) || json_is_true(value) || json_double(value, 0) != 0 ||
           (json_text(value) && *value->text);
}
