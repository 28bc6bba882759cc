"""A chat template that gives our prompts in the vendors' runners too.

Their Jinja differs from transformers' in white space and in what is defined. LiteRT-LM also gives
each content as a list of parts, at which a checkpoint's own template fails, or drops the question
in silence. So the template is written anew from the chat format, in the plainest Jinja.
"""

import json

from edgekit.bundle.text import ChatFormat, Text
from edgekit.llm.prompts.chat import Chat
from edgekit_converters.pipeline.chat_format import DATE

_TEXT_OF = (
    "{%- macro text_of(content) -%}{%- if content is string -%}{{- content -}}{%- else -%}"
    "{%- for part in content -%}{{- part['text'] -}}{%- endfor -%}{%- endif -%}{%- endmacro -%}"
)
#: Goes before a checkpoint's own template, where no chat format describes that.
_PLAIN_MESSAGES = (
    "{%- set plain = namespace(messages=[]) -%}{%- for message in messages -%}"
    "{%- set plain.messages = plain.messages"
    " + [{'role': message['role'], 'content': text_of(message['content'])}] -%}"
    "{%- endfor -%}{%- set messages = plain.messages -%}"
)

_NO_TOOLS = "{{- raise_exception('This chat template takes no tools.') -}}"


def portable_template(text: Text, chat: Chat | None, with_tools: str = _NO_TOOLS) -> str:
    """``with_tools`` renders a conversation that has tools, which a chat format cannot describe."""
    if chat is None:
        body = "{%- for message in messages -%}{{- text_of(message['content']) -}}{%- endfor -%}"
    elif text.chat_format is None:
        tokens = text.special_tokens.items()
        named = "".join(f"{{%- set {name} = {_literal(token)} -%}}" for name, token in tokens)
        return f"{_TEXT_OF}{named}{_PLAIN_MESSAGES}{text.chat_template}"
    else:
        after_reply = text.chat_format.assistant_to_user
        ending = chat.end_of_turn.text or next(iter(chat.controls.spelled_in(after_reply)), "")
        body = _from_format(text.chat_format, after_reply.index(ending) + len(ending))
    return f"{_TEXT_OF}{{%- if tools -%}}{with_tools}{{%- else -%}}{body}{{%- endif -%}}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _from_format(chat: ChatFormat, sampled: int) -> str:
    """The model itself writes the first ``sampled`` characters of the joint after its reply.

    LiteRT-LM feeds the model only what a new turn adds to the rendered history. So a reply is
    rendered with those characters, and the rest of the joint belongs to the next turn.
    """

    def written(joint: str | None) -> str:
        if joint is None:
            return "{{- raise_exception('This model takes no system message.') -}}"
        pieces = joint.split(DATE) if chat.date_format else [joint]
        today = f" ~ strftime_now({_literal(chat.date_format or '')}) ~ "
        return f"{{{{- {today.join(map(_literal, pieces))} -}}}}"

    def content(role: str) -> str:
        value = "text"
        if role == "assistant" and chat.reasoning_end:
            end = _literal(chat.reasoning_end)
            value = f"((text.split({end}) | last).lstrip('\\n') if {end} in text else text)"
        return f"{{{{- {value}{' | trim' if role in chat.trimmed_roles else ''} -}}}}"

    ending, next_turn = chat.assistant_to_user[:sampled], chat.assistant_to_user[sampled:]
    return "".join(
        [
            "{%- for message in messages -%}{%- set text = text_of(message['content']) -%}",
            "{%- if message['role'] == 'system' and loop.first -%}",
            written(chat.start_to_system) + content("system"),
            "{%- elif message['role'] == 'user' -%}",
            "{%- if loop.first -%}" + written(chat.start_to_user),
            "{%- elif messages[loop.index0 - 1]['role'] == 'system' -%}",
            written(chat.system_to_user),
            "{%- else -%}" + written(next_turn) + "{%- endif -%}" + content("user"),
            "{%- elif message['role'] in ['assistant', 'model'] -%}",
            written(chat.user_to_assistant) + content("assistant") + written(ending),
            "{%- else -%}{{- raise_exception('This model has no such turn.') -}}",
            "{%- endif -%}{%- endfor -%}",
            "{%- if add_generation_prompt -%}" + written(chat.user_to_reply) + "{%- endif -%}",
        ]
    )
