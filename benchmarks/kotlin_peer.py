"""Python as the Kotlin runtime's peer, on either version of ONNX Runtime."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ANDROID_APP = Path(__file__).parents[1] / "android_app"

#: Model-written.
QUESTIONS = [
    f"{ask} {topic}."
    for ask in ("Explain", "Write a poem about", "List five facts about", "Write Python code about")
    for topic in ("the tides", "prime numbers", "Tokyo (東京)", "café culture ☕", "a cat")
]
_REPLIES = """
import json, sys, edgekit
model = edgekit.load(sys.argv[1])
for question in json.load(sys.stdin):
    model.reset()
    made = model.generate(question, max_tokens=64, ignore_eos=True)
    reply = {"prompt_ids": made.prompt_token_ids, "ids": made.token_ids, "text": made.text}
    print(json.dumps(reply))
"""


def with_kotlins_onnxruntime(folder: Path) -> dict[str, str]:
    """Installs that version into ``folder``, and returns an environment that prefers it."""
    catalog = (ANDROID_APP / "gradle/libs.versions.toml").read_text(encoding="utf-8")
    [version] = re.findall(r'(?m)^onnxruntime = "(.+)"', catalog)
    install = ["-m", "uv", "pip", "install", "--quiet", "--no-deps", f"--python={sys.executable}"]
    wanted = [f"--target={folder}", f"onnxruntime=={version}"]
    subprocess.run([sys.executable, *install, *wanted], check=True)
    return {**os.environ, "PYTHONPATH": str(folder)}


def python_replies(bundle: Path, environment: Mapping[str, str]) -> list[Any]:
    command = [sys.executable, "-c", _REPLIES, str(bundle)]
    lines = subprocess.check_output(command, input=json.dumps(QUESTIONS).encode(), env=environment)
    return list(map(json.loads, lines.splitlines()))
