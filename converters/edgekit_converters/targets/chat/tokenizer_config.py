"""The tokenizer's settings, as transformers and the runners that follow it read them."""

import json
from pathlib import Path

from edgekit_zoo.checkpoints.tokenizer.tokenizer_files import TokenizerFiles

TOKENIZER_CONFIG = "tokenizer_config.json"


def write_tokenizer_config(files: TokenizerFiles, folder: Path) -> None:
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    settings |= {"chat_template": files.chat_template} if files.chat_template else {}
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(settings | files.special_tokens), "utf-8")
