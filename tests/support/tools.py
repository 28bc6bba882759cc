"""Running edgekit and other programs, and comparing logits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import edgekit
from edgekit._cli.shell import shell

ROOT = Path(__file__).parents[2]
EDGEKIT = [sys.executable, "-m", "edgekit"]


def cli(*arguments, **options):
    return CliRunner().invoke(shell, list(map(str, arguments)), catch_exceptions=False, **options)


def cli_json(*arguments, exit_code=0, **options):
    result = cli(*arguments, "--json", **options)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unavailable(reason):
    """CI installs everything, so there a missing thing is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def manifest(bundle):
    return json.loads((Path(bundle) / "edgekit.json").read_text(encoding="utf-8"))


def float_model(source, parent, **options):
    return edgekit.load(edgekit.convert(source, output=parent / "f32", quant="f32", **options))


def assert_same_logits(ours, theirs):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() < 1e-4 * np.ptp(theirs)


def kl(truth, ours):
    p, q = (torch.tensor(side, dtype=torch.float64).log_softmax(-1) for side in (truth, ours))
    return float((p.exp() * (p - q)).sum(-1).mean())
