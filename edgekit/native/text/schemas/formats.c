// The formats that can be forced. Dates are those that Python's `datetime` can hold, so there is no
// year 0, no leap second, and February has a 29th only in a leap year.
#include "patterns.h"

#define YEAR "(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
#define FOURTH "(?:0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "(?:" YEAR "-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"       \
    "|(?:0[13578]|1[02])-31)|(?:[0-9]{2}" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_AND_MINUTE "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME HOUR_AND_MINUTE ":[0-5][0-9](?:\\.[0-9]{1,9})?(?:Z|[+-]" HOUR_AND_MINUTE ")"

#define SOME(unit) "[0-9]{1,5}" unit
#define MAYBE(part) "(?:" part ")?"
// Amounts of three units, of which at least one is there.
#define AMOUNTS(first, second, third)                                                              \
    "(?:" SOME(first) MAYBE(SOME(second)) MAYBE(SOME(third)) "|" SOME(second)                      \
        MAYBE(SOME(third)) "|" SOME(third) ")"
#define HOURS "T" AMOUNTS("H", "M", "S")

#define LABEL "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOST LABEL "(?:\\." LABEL ")*"
#define ANY_HOST "[^ .@/:]+(?:\\.[^ .@/:]+)*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define BYTE "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define HEX "[0-9A-Fa-f]"

// One group of an IPv6 address, and from `least` to `most` more.
#define GROUPS(least, most) HEX "{1,4}(?::" HEX "{1,4}){" #least "," #most "}"
#define GAP(before, after) GROUPS(before, before) "::" MAYBE(GROUPS(0, after)) "|"
#define IPV6                                                                                       \
    GROUPS(7, 7)                                                                                   \
    "|::" MAYBE(GROUPS(0, 6)) "|" GAP(0, 5) GAP(1, 4) GAP(2, 3) GAP(3, 2) GAP(4, 1) GAP(5, 0)      \
        GROUPS(6, 6) "::"

#define IN_URI "(?:[A-Za-z0-9._~!$&'()*+,;=-]|%" HEX "{2})"
#define AUTHORITY "(?:(?:" IN_URI "|:)+@)?(?:" IN_URI "+|\\[(?:" IPV6 ")\\])(?::[0-9]{1,5})?"
#define PATH "(?:" IN_URI "|[:@/])*"
#define QUERY "(?:" IN_URI "|[:@/?])*"

#define WHOLE(pattern) "^(?:" pattern ")$"

static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", WHOLE(DATE)},
    {"time", WHOLE(TIME)},
    {"date-time", WHOLE(DATE "T" TIME)},
    {"duration", WHOLE("P(?:" AMOUNTS("Y", "M", "D") MAYBE(HOURS) "|" HOURS "|" SOME("W") ")")},
    {"hostname", WHOLE(HOST)},
    {"email", WHOLE(ATOM "(?:\\." ATOM ")*@" HOST)},
    {"ipv4", WHOLE(BYTE "(?:\\." BYTE "){3}")},
    {"ipv6", WHOLE(IPV6)},
    {"uuid", WHOLE(HEX "{8}(?:-" HEX "{4}){3}-" HEX "{12}")},
    {"uri", WHOLE("[A-Za-z][A-Za-z0-9+.-]*:(?://" AUTHORITY "(?:/" PATH ")?|///" PATH
                  "|/?(?:" IN_URI "|[:@])" PATH ")(?:\\?" QUERY ")?(?:#" QUERY ")?")},
};

const char *pattern_of_format(const char *name) {
    for (size_t n = 0; n < COUNT_OF(FORMATS); n++) {
        if (equal(name, FORMATS[n].name)) {
            return FORMATS[n].pattern;
        }
    }
    return NULL;
}

// A message is cut short, so the pattern begins with its format's name, which it matches no times.
const char *named_pattern_of_format(scope *s, const char *name) {
    const char *pattern = pattern_of_format(name);
    // The crate has no tables for international names, so only their outline is checked.
    pattern = equal(name, "idn-hostname") ? WHOLE(ANY_HOST) : pattern;
    pattern = equal(name, "idn-email") ? WHOLE(".+@" ANY_HOST) : pattern;
    return pattern ? format(s, "(?:%s){0}%s", name, pattern) : NULL;
}

const char *with_names_of_formats(scope *s, const char *message) {
    static const char START[] = "does not match \"(?:";
    const char *start = strstr(message, START);
    const char *rest = start ? start + strlen(START) : "";
    const char *name = first_bytes(s, rest, strcspn(rest, ")"));
    if (!starts_with(rest + strlen(name), "){0}")) {
        return message;
    }
    return format(s, "%.*sis not a valid %s", (int)(start - message), message, name);
}
