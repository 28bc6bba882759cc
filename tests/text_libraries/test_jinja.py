"""minijinja under our guards renders as transformers' Jinja2 does, in the wheel and in the crate.

The templates here are model-written.
"""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import _compile_jinja_template

import edgekit
from edgekit.binding.chat import ChatTemplate
from tests.support import chat_templates, tiny

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("crate_agrees")]

MESSAGES = chat_templates.conversation(" x² ½ ٣\x1c", "<think>a</think>\n'b' \"c\"", "c")
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
VARIABLES = {"schema": {"type": "array", "items": {"type": "string"}}, "nothing": None}

#: minijinja by itself gives another text for most of these.
HABITS = [
    "{% macro f() %}{{ messages[1:] | length }}{% endmacro %}{{ f() }}",
    "{% macro f() %}{% set messages = messages[0] %}{{ messages.role }}{% endmacro %}{{ f() }}",
    "{% set n = namespace() %}{% macro f() %}{% set n.a = 1 %}{% endmacro %}{{ f() }}{{ n.a }}",
    "{% set n = namespace(items=[1]) %}{{ n.items }}",
    "{{ schema.items.type }}|{{ schema['items'].type }}|{{ schema.items() | list | length }}",
    *(
        f"{{% for v in [nothing, 'a', schema, [], 1, true] %}}{{{{ v is {test} }}}}{{% endfor %}}"
        for test in ("iterable", "not iterable", "sequence", "number", "string", "mapping")
    ),
    "{{ messages[0].content | trim }}|{{ messages[0].content.rstrip() }}|{{ ' a '.lstrip() }}",
    "{{ '{\\n' | indent(4, first=true) }}|{{ 'a\\n\\nb' | indent(2) }}",
    "{% for v in [1e-7, 1e20, 1.0, 0.1] %}{{ v }} {{ v | string }} {{ 'a' ~ v }} {% endfor %}",
    "{{ messages }}{{ schema }}{{ nothing }}{{ missing }}{{ (1, 'a') }}",
    "{{ [schema, 1] | map('tojson') | join(';') }}{{ messages | tojson(true, 1) }}",
    "  {% generation %}\r\n a {# b #}\n {% endgeneration %}\n{% raw %}{{ a[1:] }}{% endraw %}",
    "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}a{% break %}{% endfor %}",
    "{% set c = cycler(1, 2) %}{% set j = joiner('-') %}{{ j() }}{{ c.next() }}{{ j() }}",
    "{{ '%s: %d' % ('a', 2) }}{{ '%03d' % 7 ~ 7 % 4 }}{{ '%s' % [1, 'a'] }}{{ '%s' % '(a)' }}",
    "{{ '%(a)s' % {'a': 1} }}{{ '%s-%s' | format(1, 'a') }}{{ '{}!'.format('b') }}",
    "{{ 'ab' * 2 }}{{ 2 ** 5 // 3 }}{{ ['a'] | map('replace', 'a', 'b') | join }}",
    "{{ strftime_now('%Y, %B, %%') }}",
]


def assert_as_jinja2(source, **variables):
    expected = _compile_jinja_template(source).render(
        messages=MESSAGES, add_generation_prompt=True, **variables
    )
    assert ChatTemplate(source, {}).given(variables).render(MESSAGES) == expected


@pytest.mark.parametrize("source", HABITS)
def test_a_habit_of_real_templates(source):
    assert_as_jinja2(source, **{name: v for name, v in VARIABLES.items() if name in source})


def test_the_families_templates():
    for source in tiny.TEMPLATES.values():
        expected = _compile_jinja_template(source).render(
            messages=MESSAGES, add_generation_prompt=True, tools=None, **TOKENS
        )
        assert ChatTemplate(source, TOKENS).render(MESSAGES) == expected


SCALARS = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.text(max_size=6)
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)
STYLES = "", "indent=2", "indent=0", "ensure_ascii=true, sort_keys=true", "separators=(',', ':')"


@settings(max_examples=150)
@given(VALUES, st.sampled_from(STYLES))
def test_any_value_is_written_as_python_writes_it(value, style):
    assert_as_jinja2(f"{{{{ value | tojson({style}) }}}}", value=value)


def joined(pattern, *parts):
    return st.tuples(*parts).map(lambda chosen: pattern.format(*chosen))


TEXTS = st.recursive(
    st.sampled_from(["' a}} '", '"%}\\""', "messages[0].role", "messages[-1]['content']"]),
    lambda text: st.one_of(
        joined("{}{}{}", text, st.sampled_from([" ~ ", "+", " or ", " and\n"]), text),
        joined("({})|{}", text, st.sampled_from(["trim", "upper", "tojson", "length|string"])),
        joined("({}){}", text, st.sampled_from(["[1:]", ".strip()", "*2", ".split('a')[0]"])),
        joined("({} if ({}){} else {})", text, text, st.sampled_from([" is string", "<'b'"]), text),
        joined("[{},{}]|join('-')", text, text),
        joined("{{'k':{} }}.k", text),
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(TEXTS)
def test_the_guards_change_no_expressions_value(expression):
    assert_as_jinja2(f"{{%- set a = {expression} -%}} {{{{ a }}}}{{{{- {expression} }}}}")


WORDS = "{{ }} {% %} {# #} ( ) [ ] { } | is not in . , : = - * ~ ' \" \\ a 1e 0x raw set for if é"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS.split(), " ", "map", "tojson", "strip", "items"])))
def test_any_source_renders_or_is_refused(words):
    with suppress(edgekit.InputError):
        ChatTemplate("{{" + "".join(words), {}).render(MESSAGES)


def grown(step):
    loop = f"{{% for _ in range(100000) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v=[1]) %}}{loop}{{{{ n.v }}}}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ " + "(" * 5000 + " }}", "brackets"),
        ("{{ 1" + " + 1" * 5000 + " }}", "operations in a row"),
        ("{% if 0 %}" + "{% elif 0 %}" * 5000 + "{% endif %}", "branches"),
        ("{% if 1 %}" * 5000, "recursion"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% set n = namespace() %}{% set n.v = n %}{{ n }}", "recursion"),
        (grown("[n.v]"), "recursion"),
        (grown("n.v + n.v"), "too much work"),
        ("{{ '%9999999999s' % 'a' }}", "too much work"),
        ("{{ ('%(a)s' * 9999) | format({'a': 'x' * 9999}) }}", "too large"),
        ("{% filter format({'a': 1}) %}%(a)s{% endfilter %}", "not a block"),
        ("{{ ['%s'] | map('format', 1) | join }}", "items of a list"),
        ("{{ ['%s'] | map('for' ~ 'mat', 1) | join }}", "plain string"),
        ("{{ _edgekit_last }}", "_edgekit_"),
        ("{{ [1] | tojson(indent=99) }}", "too large"),
        ("{{ raise_exception('Roles must alternate.') }}", "Roles must alternate"),
    ],
    ids=lambda value: value[:20],
)
def test_a_template_past_a_limit_is_refused_with_the_cause(source, cause):
    with pytest.raises(edgekit.InputError, match=cause):
        ChatTemplate(source, {}).render(MESSAGES)
