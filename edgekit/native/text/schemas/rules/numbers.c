// The finite numbers that one case allows.
//
// llguidance reads a schema's numbers as floats, which round those above 2^53, and lets a number
// grow until it is infinite to its reader. These terminals compare digits, so they are exact.
#include "kinds.h"
#include "text/grammars/lark.h"
#include "text/schemas/decimals.h"

// A number with no more digits before its point is finite as a float.
enum { WHOLE_DIGITS = 308, LEAST_EXPONENT = -323 };
// This many digits after the point can spell any float that Python writes without an exponent.
enum { PLACES = 20 };

struct range {
    struct decimal least, most;
};

static struct decimal greater(struct decimal one, struct decimal other) {
    return compare_decimals(one, other) >= 0 ? one : other;
}

static struct decimal lesser(struct decimal one, struct decimal other) {
    return compare_decimals(one, other) <= 0 ? one : other;
}

static bool is_positive(struct decimal number) {
    return compare_decimals(number, DECIMAL_ZERO) > 0;
}

static struct range mirrored(struct range range) {
    return (struct range){negated(range.most), negated(range.least)};
}

static struct decimal largest(scope *s) {
    char *nines = memset(NEW_ARRAY(s, char, WHOLE_DIGITS + 1), '9', WHOLE_DIGITS);
    return (struct decimal){false, nines, ""};
}

// A number that is only just above its bound would be read as the bound, so this takes the next
// integer, or the next float.
static struct decimal next_above(scope *s, struct decimal bound, bool is_whole) {
    if (is_whole || strlen(bound.whole) > WHOLE_DIGITS) {
        struct decimal below = rounded_down(s, bound, 0, 1);
        return enlarged(s, below, 0, below.is_negative ? -1 : 1);
    }
    double near = json_double(json_of_decimal(s, bound), 0);
    union {
        double value;
        int64_t bits;
    } next = {near == 0 ? 0 : near};
    next.bits += near < 0 ? -1 : 1;
    return decimal_of(s, json_number(s, next.value)->text);
}

// Returns the least number that the lower bounds allow. With `is_upper`, it returns the same for
// the negated upper bounds.
static struct decimal tightest(scope *s, const node_list *nodes, bool is_upper, bool is_whole) {
    static const char *const KEYWORDS[2][2] = {{"minimum", "exclusiveMinimum"},
                                               {"maximum", "exclusiveMaximum"}};
    struct decimal least = negated(largest(s));
    for (int is_exclusive = 0; is_exclusive < 2; is_exclusive++) {
        FOR_EACH(given, all_values(s, nodes, KEYWORDS[is_upper][is_exclusive])) {
            struct decimal bound = decimal_of(s, given->text);
            bound = is_upper ? negated(bound) : bound;
            least = greater(least, is_exclusive ? next_above(s, bound, is_whole) : bound);
        }
    }
    return least;
}

// Matches the decimals that are greater: those that are longer, or have a greater digit.
static const char *above(scope *s, struct decimal number, size_t places) {
    const char *whole = *number.whole ? number.whole : "0";
    int count = (int)strlen(whole);
    builder regex = {0};
    append_format(s, &regex, "/([0-9]{%d,}", count + 1);
    for (int n = 0; n < count; n++) {
        if (whole[n] != '9') {
            append_format(s, &regex, "|%.*s[%c-9][0-9]{%d}", n, whole, whole[n] + 1, count - n - 1);
        }
    }
    append(s, &regex, ")(\\.[0-9]*)?");
    const char *fraction = digits_to(s, number, places) + strlen(number.whole);
    string_list later = {0};
    for (int n = 0; fraction[n]; n++) {
        if (fraction[n] != '9') {
            PUSH(s, &later, format(s, "%.*s[%c-9]", n, fraction, fraction[n] + 1));
        }
    }
    if (later.count) {
        append_format(s, &regex, "|%s\\.(%s)[0-9]*", whole, joined(s, &later, "|"));
    }
    return format(s, "%s/", built(&regex));
}

// Matches the decimals without a sign in a range, whose ends have at most `places`.
static const char *unsigned_in(scope *s, struct range range, size_t places) {
    builder terminal = {0};
    append_format(s, &terminal, "/(0|[1-9][0-9]{0,%d})%s/", WHOLE_DIGITS - 1,
                  places ? format(s, "(\\.[0-9]{1,%zu})?", places) : "");
    if (is_positive(range.least)) {
        append_format(s, &terminal, " & %s",
                      above(s, enlarged(s, range.least, places, -1), places));
    }
    if (compare_decimals(range.most, largest(s)) < 0) {
        append_format(s, &terminal, " & ~%s", above(s, range.most, places));
    }
    return built(&terminal);
}

static const char *exponents_in(scope *s, const char *sign, int64_t least, int64_t most) {
    if (least > most) {
        return NULL;
    }
    struct range range = {decimal_of(s, json_integer(s, least)->text),
                          decimal_of(s, json_integer(s, most)->text)};
    return format(s, "/%s0?/ (%s)", sign, unsigned_in(s, range, 0));
}

// Matches numbers with an exponent, for each power of ten that a range allows in whole. A mantissa
// with more nines would be read as the next power, which the range also allows.
static const char *scientific(scope *s, const char *sign, struct range range) {
    if (!is_positive(range.most)) {
        return NULL;
    }
    int64_t first = LEAST_EXPONENT;
    if (is_positive(range.least)) {
        int64_t power = power_below(range.least);
        struct decimal below = decimal_of(s, format(s, "1e%d", (int)power));
        first = MAX(first, power + (compare_decimals(range.least, below) > 0));
    }
    int64_t last = power_below(range.most) - 1;
    const char *exponents = EITHER(s, exponents_in(s, "\\+?", MAX(first, 0), last),
                                   exponents_in(s, "-", MAX(-last, 1), -first));
    return *exponents ? format(s, "/%s[1-9](\\.[0-9]{1,%d})?[eE]/ (%s)", sign, PLACES, exponents)
                      : NULL;
}

static struct range rounded_inward(scope *s, struct range range, size_t places, int64_t units) {
    return (struct range){rounded_up(s, range.least, places, units),
                          rounded_down(s, range.most, places, units)};
}

static bool is_empty(struct range range) {
    return compare_decimals(range.least, range.most) > 0;
}

// Bounds that are small, or lie close together, need more digits after the point.
static size_t places_for(scope *s, struct range range) {
    struct decimal size = greater(range.most, negated(range.least));
    size_t places = PLACES + (is_positive(size) ? MAX(-power_below(size), 0) : 0);
    return is_empty(rounded_inward(s, range, places, 1)) ? strlen(range.least.fraction) : places;
}

// Returns a terminal's expression, which is empty if there is no such number.
static const char *numbers_in(scope *s, struct range range, bool is_whole) {
    size_t places = is_whole ? 0 : places_for(s, range);
    struct range plain = rounded_inward(s, range, places, 1);
    if (is_empty(plain)) {
        return "";
    }
    struct range sizes = mirrored(plain);
    sizes.least = is_whole ? greater(sizes.least, decimal_of(s, "1")) : sizes.least;
    return EITHER(s, plain.most.is_negative ? NULL : unsigned_in(s, plain, places),
                  plain.least.is_negative ? format(s, "\"-\" (%s)", unsigned_in(s, sizes, places))
                                          : NULL,
                  is_whole ? NULL : scientific(s, "", range),
                  is_whole ? NULL : scientific(s, "-", mirrored(range)));
}

// Only llguidance can match multiples, so these stay among the numbers that it keeps exact. Returns
// NULL if it cannot.
static const char *multiples_in(scope *s, const struct values *values, struct range range,
                                const json *steps, bool is_whole) {
    struct decimal limit = decimal_of(s, "1e15");
    struct decimal least_step = largest(s);
    json *all = json_array(s);
    FOR_EACH(step, steps) {
        least_step = lesser(least_step, decimal_of(s, step->text));
        json_push(s, all, JSON_OBJECT_OF(s, {"multipleOf", step}));
    }
    size_t places = strlen(least_step.fraction);
    double units = strtod(digits_to(s, least_step, places), NULL);
    if (units > 1e15) {
        return NULL;
    }
    range = (struct range){greater(range.least, negated(limit)), lesser(range.most, limit)};
    range = rounded_inward(s, range, places, (int64_t)units);
    const json *schema =
        JSON_OBJECT_OF(s, {"type", json_string(s, is_whole ? "integer" : "number")},
                       {"minimum", json_of_decimal(s, range.least)},
                       {"maximum", json_of_decimal(s, range.most)}, {"allOf", all});
    const char *multiples = json_value(s, schema, NULL);
    const char *lark = format(s, "start: %s", multiples);
    return is_empty(range) || *fault_of_lark(s, values->grammar->vocabulary, lark) ? NULL
                                                                                   : multiples;
}

// Many values of a schema have the same range.
static const char *known_numbers_in(scope *s, struct values *values, struct range range,
                                    bool is_whole) {
    const char *key = format(s, "%d %s %s", is_whole, json_of_decimal(s, range.least)->text,
                             json_of_decimal(s, range.most)->text);
    if (!table_get(&values->numbers, key)) {
        table_set(s, &values->numbers, key, (void *)numbers_in(s, range, is_whole));
    }
    return table_get(&values->numbers, key);
}

void add_numbers(scope *s, struct values *values, struct choices *choices, const node_list *nodes,
                 bool is_whole) {
    struct range range = {tightest(s, nodes, false, is_whole),
                          negated(tightest(s, nodes, true, is_whole))};
    const char *terminal = is_empty(range) ? "" : known_numbers_in(s, values, range, is_whole);
    if (!*terminal) {
        return;
    }
    const json *steps = all_values(s, nodes, "multipleOf");
    if (steps->count) {
        spend(s, values, TRIAL_STEPS, nodes);
        const char *multiples = multiples_in(s, values, range, steps, is_whole);
        if (multiples) {
            const char *rule = grammar_rule(s, values->grammar, multiples);
            PUSH(s, &choices->rules, (struct kind_expression){"number", rule});
            return;
        }
        cannot_force(s, values, place_of_case(nodes),
                     "multipleOf needs a short step, with a multiple in bounds below 10^15");
    }
    terminal = grammar_terminal(s, values->grammar, terminal);
    PUSH(s, &choices->terminals, (struct kind_expression){"number", terminal});
}
