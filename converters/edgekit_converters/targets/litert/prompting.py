"""What LiteRT-LM needs to write our prompts, and to end a reply where we do."""

from dataclasses import dataclass

from edgekit.binding.chat import chat_of, stop_ids_of
from edgekit.bundle.text import Text
from edgekit_converters.targets.chat.portable_template import portable_template
from edgekit_zoo.text.checkpoint import Checkpoint


@dataclass(frozen=True)
class Prompting:
    #: The content of a ``tokenizer.json``.
    tokenizer: str
    template: str
    stop_ids: list[int]
    stop_text: str | None
    #: What goes before every prompt. A chat template spells that itself.
    start_ids: list[int]


def prompting_of(checkpoint: Checkpoint, text: Text) -> Prompting:
    chat = chat_of(text, checkpoint.tokenizer)
    return Prompting(
        checkpoint.tokenizer_files.definition,
        portable_template(text, chat),
        stop_ids_of(text, chat),
        chat.end_text if chat else None,
        [] if chat else checkpoint.tokenizer.start_ids(),
    )
