#include "keywords.h"

#include "decimals.h"
#include "nodes.h"

static json *list_of(scope *s, const json *item) {
    json *list = json_array(s);
    json_push(s, list, item);
    return list;
}

// Draft 4 marks a bound as exclusive with a boolean.
static json *with_exclusive(scope *s, json *schema, const char *bound, const char *exclusive) {
    const json *mark = json_get(schema, exclusive);
    const json *number = json_get(schema, bound);
    if (!json_is(mark, JSON_BOOL)) {
        return schema;
    }
    if (!json_is_true(mark) || !number) {
        return json_copy(s, schema, exclusive);
    }
    json_set(s, schema, exclusive, number);
    return json_copy(s, schema, bound);
}

static void split_dependencies(scope *s, json *schema, const json *dependencies) {
    json *required = json_object(s);
    json *schemas = json_object(s);
    FOR_EACH(each, dependencies) {
        json *table = json_is(each, JSON_ARRAY) ? required : schemas;
        json_set(s, table, json_key(dependencies, each_at), each);
    }
    json_set(s, schema, "dependentRequired", required);
    json_set(s, schema, "dependentSchemas", schemas);
}

json *in_latest_draft(scope *s, const json *schema) {
    const json *excluded = json_get(schema, "not");
    // zod writes the missing value of an optional key so.
    if (json_is(excluded, JSON_OBJECT) && !excluded->count) {
        return JSON_OBJECT_OF(s, {"enum", json_array(s)});
    }
    json *latest = json_object(s);
    FOR_EACH(value, schema) {
        const char *key = json_key(schema, value_at);
        // Tools often mark a property as required with a boolean, in vain.
        bool is_vain = equal(key, "required") && json_is(value, JSON_BOOL);
        if ((json_is_given(value) || equal(key, "const")) && !is_vain) {
            bool is_one_type = equal(key, "type") && json_is(value, JSON_STRING);
            json_set(s, latest, key, is_one_type ? list_of(s, value) : value);
        }
    }
    if (json_is(json_get(latest, "items"), JSON_ARRAY)) {
        const json *rest = json_get(latest, "additionalItems");
        json_set(s, latest, "prefixItems", json_get(latest, "items"));
        json_set(s, latest, "items", rest ? rest : json_bool(s, true));
    }
    if (json_is(json_get(latest, "dependencies"), JSON_OBJECT)) {
        split_dependencies(s, latest, json_get(latest, "dependencies"));
    }
    latest = with_exclusive(s, latest, "minimum", "exclusiveMinimum");
    return with_exclusive(s, latest, "maximum", "exclusiveMaximum");
}

// Each of the next functions returns a keyword's value as the checker takes it, or NULL if it has
// the wrong shape.

static const json *as_names(scope *s, const json *value) {
    struct index names = {0};
    FOR_EACH(name, value) {
        if (!json_text(name)) {
            return NULL;
        }
        if (position_in(&names, name->text) == names.keys.count) {
            add_to_index(s, &names, name->text);
        }
    }
    return json_is(value, JSON_ARRAY) ? json_of_strings(s, &names.keys) : NULL;
}

static const json *as_types(scope *s, const json *value) {
    FOR_EACH(type, value) {
        if (!IS_AMONG(json_text(type), "null", "boolean", "integer", "number", "string", "array",
                      "object")) {
            return NULL;
        }
    }
    return as_names(s, value);
}

static const json *as_names_by_key(scope *s, const json *value) {
    if (!json_is(value, JSON_OBJECT)) {
        return NULL;
    }
    json *table = json_object(s);
    FOR_EACH(names, value) {
        json_set(s, table, json_key(value, names_at), as_names(s, names));
    }
    return table->count == value->count ? table : NULL;
}

static const json *as_count(scope *s, const json *value) {
    struct decimal count = decimal_of(s, value->text);
    return count.is_negative || *count.fraction ? NULL : json_of_decimal(s, count);
}

static const json *as_step(scope *s, const json *value) {
    return compare_decimals(decimal_of(s, value->text), DECIMAL_ZERO) > 0 ? value : NULL;
}

static const struct shape {
    const char *keywords[8];
    enum json_kind kind;
    // NULL takes any value of the kind.
    const json *(*checked)(scope *s, const json *value);
    const char *wanted;
} SHAPES[] = {
    {{"type"},
     JSON_ARRAY,
     as_types,
     "'null', 'boolean', 'integer', 'number', 'string', 'array' or 'object'"},
    {{"enum"}, JSON_ARRAY, NULL, "a list"},
    {{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}, JSON_NUMBER, NULL, "a number"},
    {{"multipleOf"}, JSON_NUMBER, as_step, "a number greater than 0"},
    {{"minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains",
      "minProperties", "maxProperties"},
     JSON_NUMBER,
     as_count,
     "an integer greater than or equal to 0"},
    {{"pattern", "format"}, JSON_STRING, NULL, "a string"},
    {{"uniqueItems"}, JSON_BOOL, NULL, "a boolean"},
    {{"required"}, JSON_ARRAY, as_names, "a list of strings"},
    {{"dependentRequired"}, JSON_OBJECT, as_names_by_key, "an object with lists of strings"},
};

static const struct shape *shape_of(const char *keyword) {
    for (size_t n = 0; n < COUNT_OF(SHAPES); n++) {
        if (is_among(keyword, SHAPES[n].keywords, COUNT_OF(SHAPES[n].keywords))) {
            return &SHAPES[n];
        }
    }
    return NULL;
}

json *plain_keywords(scope *s, const json *schema, const char *name, const char *place) {
    json *keywords = json_object(s);
    FOR_EACH(value, schema) {
        const char *key = json_key(schema, value_at);
        const struct shape *shape = shape_of(key);
        if (IS_AMONG(key, "$dynamicRef", "$recursiveRef")) {
            refuse_schema(s, name, place, format(s, "%s is not supported", key));
        }
        if (!shape) {
            continue;
        }
        const json *checked = json_is(value, shape->kind) ? value : NULL;
        checked = checked && shape->checked ? shape->checked(s, value) : checked;
        if (!checked) {
            refuse_schema(s, name, place, format(s, "%s: Input should be %s", key, shape->wanted));
        }
        json_set(s, keywords, key, checked);
    }
    return keywords;
}
