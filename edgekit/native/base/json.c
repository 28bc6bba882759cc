// Making JSON values, and looking at them.
#include "json.h"

json *json_get(const json *object, const char *key) {
    bool can_have = key && json_is(object, JSON_OBJECT);
    return can_have ? json_at(object, position_in(object->index, key)) : NULL;
}

// strtod follows the locale in what it takes for a point, so it is given digits without one.
static double value_of(const char *spelled) {
    enum { MOST_DIGITS = 780, MOST_EXPONENT = 100000000 }; // No later digit changes a double.
    char plain[MOST_DIGITS + 32] = {*spelled == '-' ? '-' : '+', '0'};
    size_t count = 2;
    int64_t exponent = 0;
    bool is_past_point = false;
    for (spelled += *spelled == '-'; *spelled && (*spelled | 0x20) != 'e'; spelled++) {
        if (*spelled == '.') {
            is_past_point = true;
        } else if (count == MOST_DIGITS) {
            exponent += !is_past_point;
        } else {
            exponent -= is_past_point;
            plain[count] = *spelled;
            count += count > 2 || *spelled != '0';
        }
    }
    double given = *spelled ? strtod(spelled + 1, NULL) : 0;
    exponent += (int64_t)MAX(MIN(given, MOST_EXPONENT), -MOST_EXPONENT);
    (void)snprintf(plain + count, sizeof plain - count, "e%lld", (long long)exponent);
    return strtod(plain, NULL);
}

double json_double(const json *value, double otherwise) {
    return json_is(value, JSON_NUMBER) ? value_of(value->text) : otherwise;
}

static bool is_integer(const char *spelled) {
    return !spelled[strcspn(spelled, ".eE")];
}

bool json_whole(const json *value, int64_t least, int64_t most, int64_t *number) {
    if (!json_is(value, JSON_NUMBER)) {
        return false;
    }
    int64_t whole = 0;
    if (is_integer(value->text)) {
        int64_t sign = *value->text == '-' ? -1 : 1;
        for (const char *digit = value->text + (sign < 0); *digit; digit++) {
            if (__builtin_mul_overflow(whole, 10, &whole) ||
                __builtin_add_overflow(whole, sign * (*digit - '0'), &whole)) {
                return false;
            }
        }
    } else {
        double near = value_of(value->text);
        if (!(near > -0x1p53 && near < 0x1p53) || (double)(int64_t)near != near) {
            return false;
        }
        whole = (int64_t)near;
    }
    if (whole < least || whole > most) {
        return false;
    }
    *number = whole;
    return true;
}

static bool equal_numbers(const char *one, const char *other) {
    double value = value_of(one);
    bool are_exact = is_integer(one) && is_integer(other) && value != 0;
    return are_exact ? equal(one, other) : value == value_of(other);
}

bool json_equal(const json *one, const json *other) {
    if (!one || !other || one->kind != other->kind || one->count != other->count) {
        return one == other;
    }
    if (one->text) {
        return one->kind == JSON_NUMBER ? equal_numbers(one->text, other->text)
                                        : equal(one->text, other->text);
    }
    for (size_t n = 0; n < one->count; n++) {
        if (!json_equal(one->items[n],
                        one->index ? json_get(other, json_key(one, n)) : other->items[n])) {
            return false;
        }
    }
    return true;
}

static json *new_value(scope *s, enum json_kind kind, const char *text) {
    json *value = NEW(s, json);
    *value = (json){.kind = kind, .text = text, .arena = s->arena};
    return value;
}

json *json_null(scope *s) {
    return new_value(s, JSON_NULL, "null");
}

json *json_bool(scope *s, bool value) {
    return new_value(s, JSON_BOOL, value ? "true" : "false");
}

json *json_integer(scope *s, int64_t value) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%lld", (long long)value);
    return new_value(s, JSON_NUMBER, copied(s, digits));
}

static const char *with_digits(scope *s, double value, int digits) {
    if (!__builtin_isfinite(value)) {
        fail(s, EDGEKIT_NOT_FINITE,
             "The model's output is not finite. Convert it again with more bits.");
    }
    const char *spelled = format(s, "%.*g", digits, value);
    size_t whole = strspn(spelled, "-0123456789");
    const char *rest = spelled + whole + strcspn(spelled + whole, "0123456789e");
    // The locale's point, whatever it is, becomes JSON's.
    return *rest == 'e' ? spelled : format(s, "%.*s.%s", (int)whole, spelled, *rest ? rest : "0");
}

json *json_number(scope *s, double value) {
    const char *spelled = NULL;
    for (int digits = 15; !spelled || (digits <= 17 && value_of(spelled) != value); digits++) {
        spelled = with_digits(s, value, digits);
    }
    return new_value(s, JSON_NUMBER, spelled);
}

json *json_float(scope *s, float value) {
    return new_value(s, JSON_NUMBER, with_digits(s, value, 9));
}

json *json_string(scope *s, const char *text) {
    return text ? new_value(s, JSON_STRING, text) : json_null(s);
}

json *json_array(scope *s) {
    return new_value(s, JSON_ARRAY, NULL);
}

json *json_object(scope *s) {
    json *object = new_value(s, JSON_OBJECT, NULL);
    object->index = NEW(s, struct index);
    object->index->keys.arena = s->arena;
    return object;
}

json *json_of_ids(scope *s, const int32_t *ids, size_t count) {
    json *array = json_array(s);
    RESERVE(s, array, count);
    for (size_t n = 0; n < count; n++) {
        json_push(s, array, json_integer(s, ids[n]));
    }
    return array;
}

json *json_of_strings(scope *s, const string_list *texts) {
    json *array = json_array(s);
    for (size_t n = 0; n < texts->count; n++) {
        json_push(s, array, json_string(s, texts->items[n]));
    }
    return array;
}

json *json_of_members(scope *s, const struct member *members, size_t count) {
    json *object = json_object(s);
    for (size_t n = 0; n < count; n++) {
        json_set(s, object, members[n].key, members[n].value);
    }
    return object;
}

void json_push(scope *s, json *array, const json *item) {
    if (item) {
        PUSH(s, array, (json *)item);
    }
}

void json_set(scope *s, json *object, const char *key, const json *value) {
    if (!value) {
        return;
    }
    size_t at = position_in(object->index, key);
    if (at == object->count) {
        RESERVE(s, object, 1);
        add_to_index(s, object->index, key);
        object->count++;
    }
    object->items[at] = (json *)value;
}

json *json_copy(scope *s, const json *container, const char *without) {
    json *copy = container->index ? json_object(s) : json_array(s);
    FOR_EACH(item, container) {
        if (!container->index) {
            json_push(s, copy, item);
        } else if (!equal(json_key(container, item_at), without)) {
            json_set(s, copy, json_key(container, item_at), item);
        }
    }
    return copy;
}

json *json_deep_copy(scope *s, const json *value) {
    if (!value || value->text) {
        return value ? new_value(s, value->kind, copied(s, value->text)) : NULL;
    }
    json *copy = value->index ? json_object(s) : json_array(s);
    FOR_EACH(item, value) {
        if (value->index) {
            json_set(s, copy, copied(s, json_key(value, item_at)), json_deep_copy(s, item));
        } else {
            json_push(s, copy, json_deep_copy(s, item));
        }
    }
    return copy;
}
