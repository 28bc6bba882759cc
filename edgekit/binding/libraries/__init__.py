"""The wheels that answer the runtime's questions about tokens, templates, schemas and grammars.

In an app the Rust crate answers the same questions, so a change here needs its twin there.
Each library but the tokenizer is imported at the first question that needs it.
"""

import ctypes
import json
from functools import cached_property
from importlib import import_module
from typing import Any

from edgekit.binding.libraries import templates
from edgekit.binding.libraries.schemas import Validator
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.errors import InputError

Question = dict[str, Any]
Answer = dict[str, Any]


class Libraries:
    def __init__(self, tokenizer_definition: str | None) -> None:
        self._definition = tokenizer_definition
        self._respelled: tuple[dict[str, str], Tokenizer] | None = None
        self._validator: tuple[str, Validator] | None = None

    def answer(self, question: Question) -> Answer:
        """Returns the answer, which has the key ``error`` if a library refuses."""
        try:
            return self._answer(question)
        except InputError as error:
            return {"error": str(error)}
        except BaseException as error:
            # tokenizers raises the bare Exception, and each wheel has its own class for a panic.
            if type(error) is Exception:
                return {"error": str(error)}
            if type(error).__name__ == "PanicException":
                return {"error": f"a text library failed: {error}"}
            raise

    def _answer(self, question: Question) -> Answer:
        match question["ask"]:
            case "decode":
                return {"texts": list(map(self.tokenizer.decode, question["lists"]))}
            case "encode":
                encode = self._tokenizer_for(question).encode
                text, adds_special = question["text"], question["adds_special"]
                return {"ids": encode(text, add_special_tokens=adds_special)}
            case "added_tokens":
                return {"tokens": list(map(vars, self._tokenizer_for(question).added_tokens))}
            case "ids_of":
                return {"ids": list(map(self.tokenizer.id_of, question["tokens"]))}
            case "vocabulary":
                return {"tokens": self.tokenizer.spellings(), "decoder": self.tokenizer.decoder()}
            case "lower_case":
                return {"text": question["text"].lower()}
            case "render":
                return templates.render(question["source"], question["fuel"])
            case "undeclared":
                return templates.undeclared(question["source"])
            case "validate":
                return {"errors": self._validator_for(question["schema"]).errors(question["value"])}
            case "grammar_functions":
                return {"addresses": _grammar_functions(question["names"])}
        raise InputError(f"{question['ask']} is not a question")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self._definition is None:
            raise InputError("The model has no tokenizer.")
        return Tokenizer(self._definition, "tokenizer.json")

    def _tokenizer_for(self, question: Question) -> Tokenizer:
        if not (spellings := question.get("spellings")):
            return self.tokenizer
        if not self._respelled or self._respelled[0] != spellings:
            self._respelled = spellings, self.tokenizer.respelled(spellings)
        return self._respelled[1]

    def _validator_for(self, schema: Any) -> Validator:
        key = json.dumps(schema)  # As values, 1 and True would be equal.
        if not self._validator or self._validator[0] != key:
            self._validator = key, Validator(schema)
        return self._validator[1]


def _grammar_functions(names: list[str]) -> list[int | None]:
    """llguidance's extension module also exports the library's C API."""
    library = ctypes.CDLL(import_module("llguidance._lib").__file__)
    return [ctypes.cast(library[name], ctypes.c_void_p).value for name in names]
