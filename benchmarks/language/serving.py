"""Twenty of OpenAI's clients at once against ``edgekit serve``, on SmolLM2-135M.

python -m benchmarks.language.serving
"""

import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import click
import openai

import edgekit
from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.commands import EDGEKIT
from benchmarks.language.long_context import MODEL

_CLIENTS, _TOKENS = 20, 48


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
def main(work: Path) -> None:
    folder, start = bundle_at(work, MODEL, "cpu", "w8"), Barrier(_CLIENTS)
    model = edgekit.load(folder)
    prompts = [f"Tell me about the number {n}." for n in range(_CLIENTS)]
    truths = {prompt: model.generate(prompt, max_tokens=_TOKENS).text for prompt in prompts}

    def ask(prompt: str) -> str:
        chat = openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions
        start.wait()
        try:
            reply = chat.create(
                model="", messages=[{"role": "user", "content": prompt}], max_tokens=_TOKENS
            )
        except openai.RateLimitError:
            return "429"
        right = reply.choices[0].message.content == truths[prompt]
        return "the reply of generate" if right else "another reply"

    command = [EDGEKIT, "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            [url] = re.findall(r"http\S+/v1", server.stdout.readline())
            with ThreadPoolExecutor(_CLIENTS) as pool:
                for outcome, count in Counter(pool.map(ask, prompts)).items():
                    click.echo(f"{count} clients got {outcome}.")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
