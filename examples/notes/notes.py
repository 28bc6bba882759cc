"""Answers a question from a folder of notes, offline, in JSON.

edgekit convert minilm-l6 -o minilm && edgekit convert smollm3-3b -o smol3
python examples/notes/notes.py minilm smol3 ~/notes "When does the lease end?"
"""

import sys
from pathlib import Path

from pydantic import BaseModel, Field

import edgekit

WORDS_IN_A_PASSAGE = 100
SYSTEM = "You answer from the user's notes. Search them first. /no_think"
SEARCH = {
    "name": "search_notes",
    "description": "Finds the passages of the notes that are nearest in meaning to a query.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string", "maxLength": 200}},
        "required": ["query"],
    },
}


class Answer(BaseModel):
    answer: str = Field(max_length=400)
    file: str = Field(max_length=100)


def passages_of(folder: Path) -> list[str]:
    passages = []
    for path in sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".md", ".txt")):
        words = path.read_text("utf-8-sig", "replace").split()
        for start in range(0, len(words), WORDS_IN_A_PASSAGE):
            text = " ".join(words[start : start + WORDS_IN_A_PASSAGE])
            passages.append(f"{path.relative_to(folder)}: {text}")
    return passages


def main(embedding_bundle: str, language_bundle: str, folder: str, question: str) -> None:
    if not (passages := passages_of(Path(folder))):
        sys.exit(f"{folder} has no .md or .txt file with text in it.")
    embedder, model = edgekit.load(embedding_bundle), edgekit.load(language_bundle)
    index = embedder.embed(passages)

    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    asked = model.generate(messages, tools=[SEARCH], tool_choice="search_notes", temperature=0)
    messages.append(asked.message)
    for call in asked.tool_calls:
        nearness = index @ embedder.embed(call.arguments["query"])
        found = "\n\n".join(passages[n] for n in nearness.argsort()[::-1][:3])
        messages.append({"role": "tool", "tool_call_id": call.id, "content": found})

    reply = model.generate(
        messages, tools=[SEARCH], tool_choice="none", json_schema=Answer, temperature=0
    )
    if reply.finish_reason != "stop":
        sys.exit("The answer did not fit in the model's context.")
    print(Answer.model_validate_json(reply.text).model_dump_json(indent=2))


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
