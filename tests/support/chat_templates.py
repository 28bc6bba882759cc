"""Model-written chat templates, each with one habit that real templates have."""

from tests.support import tiny

_TURN = "<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n"
_REPLY = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
_SYSTEM = "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
_TURNS = "{% for m in messages if m.role != 'system' %}"

TEMPLATES = {
    "leaves out an empty system message": (
        f"{_SYSTEM}{{% if system %}}<|turn|>system\n{{{{ system }}}}<|end|>\n{{% endif %}}"
        f"{_TURNS}{_TURN}{{% endfor %}}{_REPLY}"
    ),
    "drops its own system text for an empty one": (
        "{% set system = messages[0].content if messages[0].role == 'system' else 'Help.' %}"
        "{% if system.strip() %}<|turn|>system\n{{ system.rstrip() }}<|end|>\n{% endif %}"
        f"{_TURNS}{_TURN}{{% endfor %}}{_REPLY}"
    ),
    "reads switches in the system message": (
        f"{_SYSTEM}{{% set quick = '/quick' in system or enable_thinking is false %}}"
        "<|turn|>system\nPace: {{ 'quick' if quick else 'slow' }}. "
        "{{ system.replace('/quick', '').rstrip() or 'Help.' }}<|end|>\n"
        f"{_TURNS}<|turn|>{{{{ m.role }}}}\n"
        "{% generation %}{{ m.content.lstrip('\\n') }}{% endgeneration %}<|end|>\n{% endfor %}"
        f"{_REPLY}{{{{ 'Now: ' if quick }}}}"
    ),
    "puts the system message into the last turn": (
        f"{_SYSTEM}<s>{_TURNS}{{% if m.role == 'user' %}}<|turn|>"
        "{{ system + ' :: ' if loop.last and messages[0].role == 'system' }}{{ m.content }}>"
        "{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
    ),
    "trims the system message and the first question as one": (
        f"{_SYSTEM}{_TURNS}<|turn|>"
        "{% set rules = '(' + system + ') ' if loop.first and messages[0].role == 'system' %}"
        "{{ (rules ~ m.content) | trim }}<|end|>{% endfor %}<|turn|>"
    ),
    "leaves out an empty reply": (
        f"{{% for m in messages if m.content or m.role != 'assistant' %}}{_TURN}{{% endfor %}}"
        + _REPLY
    ),
    "cuts reasoning, and keeps the newlines after it": (
        "{% for m in messages %}<|turn|>{{ m.role }}\n"
        "{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}<|end|>\n"
        f"{{% endfor %}}{_REPLY}"
    ),
    "reads a switch in the user's message": (
        f"{{% for m in messages %}}{_TURN}{{% endfor %}}{_REPLY}"
        "{{ 'Now: ' if '/quick' in messages[-1].content }}"
    ),
    "takes no earlier reply": (
        "{% for m in messages %}{{ raise_exception('One turn only.') if m.role == 'assistant' }}"
        f"{_TURN}{{% endfor %}}{_REPLY}"
    ),
}


def conversation(*texts, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return turns if system is None else [{"role": "system", "content": system}, *turns]


CONVERSATIONS = {
    "plain": conversation("Hi"),
    "system": conversation("Hi", system="Be brief."),
    "system and turns": conversation("Hi", "Hello", "Why?", system="Be brief."),
    "empty system": conversation("Hi", system=""),
    "switch": conversation("Hi", system="Be /quick and brief. /quick"),
    "only a switch": conversation("Hi", system="/quick"),
    "white space": conversation("\n Hi \n", "\n Hello \n", "\n Why? \n", system="\n Be brief. \n"),
    "reasoning": conversation("Hi", "<think>\nHm.\n</think>\n\nHello", "Why?"),
    "empty reply": conversation("Hi", "", "Why?"),
    "user's switch": conversation("Hi /quick"),
}

#: What a chat format cannot write, and so must refuse, with a word of the message.
REFUSED = {
    ("leaves out an empty reply", "empty reply"): "blank",
    ("reads a switch in the user's message", "user's switch"): "/quick",
}


def save(folder, template):
    tiny.save(folder)
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return folder


def prompts_of(habit, **variables):
    """Yields the name of each conversation that transformers renders, its messages and its text."""
    options = {"chat_template": TEMPLATES[habit], "add_generation_prompt": True, "tokenize": False}
    for name, messages in CONVERSATIONS.items():
        if habit != "takes no earlier reply" or len(messages) < 3:
            text = tiny.tokenizer().apply_chat_template(messages, **options, **variables)
            yield name, messages, text
