"""What apps build on a small model.

python -m benchmarks.language.apps schemas BUNDLE    # valid replies, and their cost in speed
python -m benchmarks.language.apps state BUNDLE      # restoring a prompt, against reading it
python -m benchmarks.language.apps tools BUNDLE      # the right tool, against transformers
python -m benchmarks.language.apps embeddings BUNDLE --data TEXT    # against sentence-transformers
"""

import json
import random
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import click
import yaml

import edgekit
from benchmarks.harness.timing import interleaved, ratio
from edgekit.bundle.folder import open_bundle
from edgekit.common.plugins import need
from edgekit_converters.calibration.corpus import BUILT_IN_VERIFICATION, read_corpus
from edgekit_converters.verification.embeddings import of_unit_length

_INPUTS = yaml.safe_load(Path(__file__).with_name("app_inputs.yaml").read_text("utf-8"))
_THREADS = 2
_REPLIES, _MOST_TOKENS = 10, 250


def _per_s(work: Callable[[], object]) -> float:
    start_s = perf_counter()
    work()
    return 1 / (perf_counter() - start_s)


def _print_schemas(bundle: Path) -> None:
    """Each reply is followed by a plain one of its length. Both find their prompt cached."""
    jsonschema, model = need("jsonschema", "test"), edgekit.load(bundle, threads=_THREADS)
    model.generate("Hi", regex="a")  # The first grammar reads the vocabulary.
    ratios, verdicts = [], list[bool]()
    for what, schema in _INPUTS["schemas"].items():
        formats = jsonschema.FormatChecker()
        validator = jsonschema.Draft202012Validator(schema, format_checker=formats)
        ask = partial(model.generate, f"Give {what} as JSON.", temperature=0.7)
        ask(max_tokens=1)
        held_s, plain_s, cut_short = list[float](), list[float](), 0
        while len(held_s) < _REPLIES and cut_short < 5 * _REPLIES:
            seed, start_s = len(held_s) + cut_short, perf_counter()
            reply = ask(json_schema=schema, seed=seed, max_tokens=_MOST_TOKENS)
            if reply.finish_reason != "stop":
                cut_short += 1
                continue
            held_s.append(perf_counter() - start_s)
            plain = partial(ask, seed=seed, max_tokens=len(reply.token_ids), ignore_eos=True)
            plain_s.append(1 / _per_s(plain))
            verdicts.append(validator.is_valid(json.loads(reply.text)))
        ratios.append(sum(plain_s) / sum(held_s))
        click.echo(f"{ratios[-1]:.2f} {what}; {cut_short} cut short")
    click.echo(f"{sum(verdicts)} of {len(verdicts)} finished replies are valid")
    click.echo(f"Speed over plain decode: median {median(ratios):.2f}, at least {min(ratios):.2f}")


def _print_state(bundle: Path, rounds: int) -> None:
    model, text = edgekit.load(bundle, threads=_THREADS), read_corpus(BUILT_IN_VERIFICATION, None)
    ids = model._session.libraries.tokenizer.encode(text)[:1501]
    truth = model.generate(ids, max_tokens=64).token_ids
    with tempfile.TemporaryDirectory() as folder:
        model.save_state(path := Path(folder, "prompt.state"), ids[:1500])

        def first_token(restores: bool) -> None:
            model.reset()
            if restores:
                model.load_state(path)
            model.generate(ids, max_tokens=1)

        ways = {"read": partial(first_token, False), "restored": partial(first_token, True)}
        rates = interleaved(ways, _per_s, rounds)
        first_token(True)
        is_same = model.generate(ids, max_tokens=64).token_ids == truth
        times = " against ".join(f"{1000 / median(rates[way]):.0f} ms" for way in ways)
        click.echo(f"{ratio(rates['restored'], rates['read'])}; {times}")
        click.echo(f"{path.stat().st_size / 1e6:.1f} MB; the same reply: {is_same}")


def _print_embeddings(bundle: Path, data: Path, rounds: int) -> None:
    need("torch", "test").set_num_threads(_THREADS)
    ours, opened = edgekit.load(bundle, threads=_THREADS), open_bundle(bundle)
    theirs = need("sentence_transformers", "test").SentenceTransformer(
        opened.manifest.source.name, device="cpu"
    )
    sentences = [s for s in re.split(r" \. |\n", data.read_text("utf-8")) if s.strip()]
    texts = random.Random(0).sample(sentences, 512)
    ways = {
        "ours": partial(ours.embed, texts, truncate=True),
        "theirs": partial(theirs.encode, texts),
    }
    first, second = (of_unit_length(embed()) for embed in ways.values())
    cosines, rates = (first * second).sum(axis=1), interleaved(ways, _per_s, rounds)
    size_mb = sum(file.size_bytes for file in opened.manifest.files.values()) / 1e6
    speeds = " / ".join(f"{len(texts) * median(rates[way]):.0f}" for way in ways)
    click.echo(f"{size_mb:.1f} MB; cosine {cosines.mean():.4f}, at least {cosines.min():.4f}")
    click.echo(f"{ratio(rates['ours'], rates['theirs'])}; {speeds} sentences per second")


def _tool(name: str, description: str, argument: str) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }


def _chooser_in_transformers(source: str, tools: list[Any]) -> Callable[[Any], str | None]:
    """Makes a greedy, unconstrained chooser that stops after the tool's name.

    The prompts' shared start is computed once.
    """
    torch, transformers = need("torch", "test"), need("transformers", "test")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    network = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    cache, last = transformers.DynamicCache(), list[int]()

    def choose(messages: Any) -> str | None:
        ids = tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, enable_thinking=False
        )["input_ids"]
        shared = next((n for n, (a, b) in enumerate(zip(ids, last, strict=False)) if a != b), 0)
        if shared:
            cache.crop(shared - cache.get_seq_length())
        last[:] = ids
        made = network.generate(
            torch.tensor([ids]), past_key_values=cache, max_new_tokens=12, do_sample=False
        )
        found = re.search(r'"name": "(\w+)"', tokenizer.decode(made[0, len(ids) :]))
        return found[1] if found else None

    return choose


def _print_tools(bundle: Path) -> None:
    model, tools = edgekit.load(bundle), [_tool(**entry) for entry in _INPUTS["tools"]]
    options = {"temperature": 0, "max_tokens": 60, "template_variables": {"enable_thinking": False}}

    def ours(messages: Any) -> str | None:
        return next(
            (c.name for c in model.generate(messages, tools=tools, **options).tool_calls), None
        )

    theirs = _chooser_in_transformers(open_bundle(bundle).manifest.source.name, tools)
    for name, choose in (("edgekit", ours), ("transformers", theirs)):
        requests = _INPUTS["requests"]
        wrong = [
            text
            for text in requests
            if choose([{"role": "user", "content": text}]) != requests[text]
        ]
        click.echo(f"{name}: {len(requests) - len(wrong)} of {len(requests)}; wrong for {wrong}")


@click.command(help=__doc__)
@click.argument("table", type=click.Choice(["schemas", "state", "tools", "embeddings"]))
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Text to take sentences from.")
@click.option("--rounds", default=7, type=click.IntRange(2))
def main(table: str, bundle: Path, data: Path | None, rounds: int) -> None:
    if table == "schemas":
        _print_schemas(bundle)
    elif table == "state":
        _print_state(bundle, rounds)
    elif table == "tools":
        _print_tools(bundle)
    elif data is None:
        raise click.UsageError("Give --data.")
    else:
        _print_embeddings(bundle, data, rounds)


if __name__ == "__main__":
    main()
