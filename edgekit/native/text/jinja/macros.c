// The Jinja that the guards call.
#include "guards.h"

// A macro returns only text, so each of these leaves its result in a namespace, and a guarded
// expression reads `(macro(value) or namespace.value)`.
const char JINJA_GUARDS[] =
    // A macro sees every name that is set after the first one is defined, so one comes first.
    "{% macro _edgekit_first() %}{{ _edgekit_last }}{% endmacro %}"
    "{% set _edgekit_last = namespace() %}"
    // Python strips the four separators from \x1c on, and Rust does not.
    "{% set _edgekit_spaces = ' \\n\\t\\r\\u000b\\f\\u001c\\u001d\\u001e\\u001f\\u0085\\u00a0"
    "\\u1680\\u2000\\u2001\\u2002\\u2003\\u2004\\u2005\\u2006\\u2007\\u2008\\u2009\\u200a"
    "\\u2028\\u2029\\u202f\\u205f\\u3000' %}"

    "{% macro _edgekit_walk(value) %}"
    "{% if value is string %}{% if value | length %}{% endif %}"
    "{% elif value is mapping %}"
    "{% for key in value %}{{ _edgekit_walk(key) }}{{ _edgekit_walk(value[key]) }}{% endfor %}"
    "{% elif value is iterable %}{% for item in value %}{{ _edgekit_walk(item) }}{% endfor %}"
    "{% endif %}{% endmacro %}"

    "{% macro _edgekit_whole(value) %}"
    "{% if value is not string %}{{ _edgekit_walk(value) }}{% endif %}"
    "{% set _edgekit_last.value = value %}{% endmacro %}"

    // A slice, a sum or a repetition is a view of lists, and views of views would nest without
    // limit.
    "{% macro _edgekit_copy(value) %}{% set _edgekit_last.value ="
    " value | list if value is iterable and value is not string and value is not none"
    " and value is defined else value %}"
    "{% endmacro %}"

    // The method `format` pads and repeats its arguments before the engine charges for that.
    "{% macro _edgekit_pattern(value) %}{% if value is string %}"
    "{% set zeros = namespace(text=value) %}{% for digit in '123456789' %}"
    "{% set zeros.text = zeros.text | replace(digit, '0') %}{% endfor %}"
    "{% if '00000' in zeros.text or value.count('{') > 16 %}"
    "{{ _edgekit_raise('it builds too large a value') }}{% endif %}{% endif %}"
    "{% set _edgekit_last.value = value %}{% endmacro %}"

    // The filter `format` is charged for padding, but repeats a named argument before that.
    "{% macro _edgekit_percents(value) %}{{ _edgekit_walk(value) }}"
    "{% if (value | string).count('%(') > 16 %}"
    "{{ _edgekit_raise('it builds too large a value') }}{% endif %}"
    "{% set _edgekit_last.value = value %}{% endmacro %}"

    // Python prints a very small or large float with an exponent.
    "{% macro _edgekit_shown(value) %}"
    "{% if value is not string %}{{ _edgekit_walk(value) }}{% endif %}"
    "{% set _edgekit_last.value = value | tojson | _edgekit_json if value is float else value %}"
    "{% endmacro %}"

    // minijinja's `indent` drops a last newline, which Jinja2's keeps.
    "{% macro _edgekit_ended(value) %}{{ _edgekit_walk(value) }}"
    "{% set _edgekit_last.value = value ~ '\\n' %}{% endmacro %}"

    // In Jinja2, `schema.items` is the dict's method and not its member. Any function stands for
    // it.
    "{% macro _edgekit_method(value) %}"
    "{% set _edgekit_last.value = {'items': range} if value is mapping else value %}{% endmacro %}"

    // The operator `%` spreads a tuple, which differs from a list only in how it is printed.
    "{% macro _edgekit_arguments(value) %}{{ _edgekit_walk(value) }}{% set _edgekit_last.value ="
    " value if value is sequence and (value | string).startswith('(') else [value] %}"
    "{% endmacro %}"

    // Each of these gives a value of which minijinja's test says what Jinja2's says of the first.
    "{% macro _edgekit_iterable(value) %}"
    "{% set _edgekit_last.value = 0 if value is none else value %}{% endmacro %}"
    "{% macro _edgekit_sequence(value) %}"
    "{% set _edgekit_last.value = [] if value is string or value is mapping else value %}"
    "{% endmacro %}"
    "{% macro _edgekit_number(value) %}"
    "{% set _edgekit_last.value = 0 if value is boolean else value %}{% endmacro %}"

    "{% macro raise_exception(reason) %}"
    "{{ _edgekit_walk(reason) }}{{ _edgekit_raise(reason | string) }}{% endmacro %}"
    "{% macro strftime_now(pattern) %}{{ _edgekit_walk(pattern) }}"
    "{% if pattern | length > 256 %}{{ _edgekit_raise('it builds too large a value') }}{% endif %}"
    "{{ _edgekit_time.replace('{}', pattern) if _edgekit_time else _edgekit_now(pattern) }}"
    "{% endmacro %}";
