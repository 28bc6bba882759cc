#include "decimals.h"

#include "text/scanning.h"

// Returns how many digits lie before the point, once the exponent has moved it.
static double point_of(const char *spelled) {
    const char *exponent = spelled + strcspn(spelled, "eE");
    size_t written = strspn(spelled + (*spelled == '-'), DIGITS);
    return (double)written + (*exponent ? strtod(exponent + 1, NULL) : 0);
}

bool is_decimal(const char *spelled) {
    size_t digits = strcspn(spelled, "eE") - (*spelled == '-') - (strchr(spelled, '.') != NULL);
    double point = point_of(spelled);
    return point <= MOST_DECIMAL_DIGITS && (double)digits - point <= MOST_DECIMAL_DIGITS;
}

static const char *zeros(scope *s, int64_t count) {
    char *digits = NEW_ARRAY(s, char, MAX(count, 0) + 1);
    memset(digits, '0', MAX(count, 0));
    return digits;
}

// `point` digits lie before the point. It may be outside them.
static struct decimal of_digits(scope *s, bool is_negative, const char *digits, int64_t point) {
    int64_t missing = point - (int64_t)strlen(digits);
    digits = format(s, "%s%s%s", zeros(s, -point), digits, zeros(s, missing));
    size_t cut = MAX(point, 0);
    size_t end = strlen(digits);
    while (end > cut && digits[end - 1] == '0') {
        end--;
    }
    const char *whole = first_bytes(s, digits, cut);
    whole += strspn(whole, "0");
    return (struct decimal){is_negative && (*whole || end > cut), whole,
                            first_bytes(s, digits + cut, end - cut)};
}

struct decimal decimal_of(scope *s, const char *spelled) {
    const char *first = spelled + (*spelled == '-');
    const char *digits = replaced(s, first_bytes(s, first, strcspn(first, "eE")), ".", "");
    return of_digits(s, *spelled == '-', digits, (int64_t)point_of(spelled));
}

json *json_of_decimal(scope *s, struct decimal number) {
    json *value = json_integer(s, 0);
    value->text =
        format(s, "%s%s%s%s", number.is_negative ? "-" : "", *number.whole ? number.whole : "0",
               *number.fraction ? "." : "", number.fraction);
    return value;
}

int compare_decimals(struct decimal one, struct decimal other) {
    int sign = one.is_negative ? -1 : 1;
    if (one.is_negative != other.is_negative) {
        return sign;
    }
    int order = (int)strlen(one.whole) - (int)strlen(other.whole);
    order = order ? order : strcmp(one.whole, other.whole);
    order = order ? order : strcmp(one.fraction, other.fraction);
    return sign * order;
}

struct decimal negated(struct decimal number) {
    number.is_negative = !number.is_negative && (*number.whole || *number.fraction);
    return number;
}

const char *digits_to(scope *s, struct decimal number, size_t places) {
    const char *filling = zeros(s, (int64_t)places - (int64_t)strlen(number.fraction));
    return format(s, "%s%.*s%s", number.whole, (int)places, number.fraction, filling);
}

struct decimal enlarged(scope *s, struct decimal number, size_t places, int64_t units) {
    enum { ROOM = 20 }; // The digits that a carry may need.
    char *digits = (char *)format(s, "%s%s", zeros(s, ROOM), digits_to(s, number, places));
    size_t count = strlen(digits);
    for (size_t at = count; units && at--;) {
        units += digits[at] - '0';
        int64_t digit = (units % 10 + 10) % 10;
        digits[at] = (char)('0' + digit);
        units = (units - digit) / 10;
    }
    return of_digits(s, number.is_negative, digits, (int64_t)(count - places));
}

struct decimal rounded_down(scope *s, struct decimal number, size_t places, int64_t units) {
    if (units == 1 && strlen(number.fraction) <= places) {
        return number;
    }
    uint64_t rest = 0;
    for (const char *digit = digits_to(s, number, places); *digit; digit++) {
        rest = (rest * 10 + (*digit - '0')) % units;
    }
    bool grows = number.is_negative && (rest || strlen(number.fraction) > places);
    return enlarged(s, number, places, (grows ? units : 0) - (int64_t)rest);
}

struct decimal rounded_up(scope *s, struct decimal number, size_t places, int64_t units) {
    return negated(rounded_down(s, negated(number), places, units));
}

int64_t power_below(struct decimal number) {
    return (*number.whole ? (int64_t)strlen(number.whole)
                          : -(int64_t)strspn(number.fraction, "0")) -
           1;
}
