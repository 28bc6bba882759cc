"""What oversize input costs, beside the same command with a small input. It needs Linux.

    python -m benchmarks.devices.oversize TEXT_BUNDLE CLASSIFIER_BUNDLE

Every command runs under ``ulimit -v 3000000``.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import httpx

from benchmarks.harness.commands import EDGEKIT

_LIMITED = ["bash", "-c", 'ulimit -v 3000000; exec "$@"', "-", EDGEKIT]
_TEMPLATES = {
    "A template with two nested loops": (
        "{% set s = 'a' * 99999 %}{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}"
    ),
    "A template that doubles a string 40 times": (
        "{% set n = namespace(s='a') %}{% for _ in range(40) %}{% set n.s = n.s + n.s %}"
        "{% endfor %}{{ n.s }}"
    ),
}
_WRITE_JPEG = """
import sys
from PIL import Image
Image.radial_gradient("L").convert("RGB").resize(tuple(map(int, sys.argv[2:]))).save(sys.argv[1])
"""


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_mb: float
    outcome: str

    def row(self, what: str, idle: "Cost") -> str:
        cpu_s, peak_mb = max(self.cpu_s - idle.cpu_s, 0), max(self.peak_mb - idle.peak_mb, 0)
        return f"| {what} | {self.outcome} | {cpu_s:.1f} | {peak_mb:.0f} |"


def cost_of(*arguments: str | Path, stdin: str | Path = os.devnull) -> Cost:
    quiet = subprocess.DEVNULL
    with Path(stdin).open("rb") as source:
        child = subprocess.Popen([*_LIMITED, *arguments], stdin=source, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    outcome = f"Exit {os.waitstatus_to_exitcode(status)}"
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, outcome)


def cost_so_far(pid: int, outcome: str) -> Cost:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    cpu_s = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return Cost(cpu_s, int(peak_kib) * 1024 / 1e6, outcome)


def served(bundle: Path, what: str, content: object) -> str:
    body = json.dumps({"messages": [{"role": "user", "content": content}]}, ensure_ascii=False)
    command = [*_LIMITED, "serve", str(bundle), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            [url] = re.findall(r"http\S+/v1", server.stdout.readline())
            headers = {"Content-Type": "application/json"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                client.get("models")
                idle = cost_so_far(server.pid, "")
                status = client.post("chat/completions", content=body).status_code
            return cost_so_far(server.pid, str(status)).row(f"To `serve`, {what}", idle)
        finally:
            server.terminate()


def of_prompts(bundle: Path, scratch: Path) -> Iterator[str]:
    idle = cost_of("run", bundle, "Hi", "--max-tokens", "0")
    for megabytes in (15, 63):
        with (prompt := scratch / "prompt.txt").open("w") as file:
            file.writelines("1 2 3 4 5 " * 100_000 for _ in range(megabytes))
        yield cost_of("run", bundle, stdin=prompt).row(f"{megabytes} MB piped to `run`", idle)
    copy = shutil.copytree(bundle, scratch / "bundle")
    manifest = json.loads((copy / "edgekit.json").read_text())
    for what, template in _TEMPLATES.items():
        manifest["text"]["chat_template"] = template
        (copy / "edgekit.json").write_text(json.dumps(manifest))
        yield cost_of("run", copy, "Hi").row(what, idle)


def of_photo(bundle: Path, scratch: Path) -> str:
    def classified(*size: str) -> Cost:
        subprocess.run([sys.executable, "-c", _WRITE_JPEG, scratch / "a.jpg", *size], check=True)
        return cost_of("run", bundle, "--image", scratch / "a.jpg")

    return classified("16320", "12240").row("A 200-megapixel JPEG", classified("640", "480"))


@click.command(help=__doc__)
@click.argument("text_bundle", type=click.Path(path_type=Path))
@click.argument("classifier_bundle", type=click.Path(path_type=Path))
def main(text_bundle: Path, classifier_bundle: Path) -> None:
    click.echo("| Input | Outcome | More CPU seconds | More MB |\n|---|---|---|---|")
    # A child's peak starts from its parent's size, so the large requests come last.
    with tempfile.TemporaryDirectory() as scratch:
        click.echo(of_photo(classifier_bundle, Path(scratch)))
        click.echo("\n".join(of_prompts(text_bundle, Path(scratch))))
    click.echo(served(text_bundle, "a list of three million ones", [1] * 3_000_000))
    click.echo(served(text_bundle, "a text of three million ones", "1" * 3_000_000))
    click.echo(served(text_bundle, "four million Chinese characters", "漢字" * 2_000_000))


if __name__ == "__main__":
    main()
