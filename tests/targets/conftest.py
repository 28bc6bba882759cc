import shutil
from contextvars import copy_context
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import strategies as st

import edgekit
from edgekit.common.plugins import load_plugin
from edgekit_converters.toolchains.contained import reused_workers
from tests.support import tiny
from tests.support.tools import unavailable

WEIGHT_SIZES = st.sampled_from([1e-7, 1e-3, 1, 300])


@pytest.fixture(scope="session")
def with_workers():
    """A context in which each toolchain starts once."""
    context, workers = copy_context(), reused_workers()
    context.run(workers.__enter__)
    yield context
    context.run(workers.__exit__, None, None, None)


@pytest.fixture(scope="session")
def short_text(tmp_path_factory):
    """Recipe keys under which a tiny decoder is verified in a moment.

    Runtimes have other kernels for long chunks: WebGPU's begins at 32 tokens.
    """
    path = tmp_path_factory.mktemp("text") / "text.txt"
    words = np.random.RandomState(0).choice(tiny.TEXT.split(), 150)
    path.write_text(" ".join(words), encoding="utf-8")
    return {"verify_data": path, "context": 64, "chunk": 32}


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    """A decoder whose widths suit every format's blocks."""
    return tiny.save(tmp_path_factory.mktemp("decoder"), intermediate_size=128)


@cache
def _can_run(name):
    target = load_plugin("target", name)
    if not target.is_installed:
        return f"the {name} extra is not installed"
    if name == "webgpu":
        from edgekit.engines.webgpu import SoftwareWebGpuEngine

        return (
            missing := SoftwareWebGpuEngine.missing_processor(None)
        ) and f"webgpu needs {missing.needed}"
    return None


@pytest.fixture
def convert(with_workers, tmp_path):
    def convert(source, target, **options):
        if reason := _can_run(target):
            unavailable(reason)
        options = {"target": target, "output": tmp_path / "made", **options}
        return with_workers.run(edgekit.convert, source, **options)

    return convert


@pytest.fixture(scope="session")
def conversions():
    return {}


@pytest.fixture
def converted_decoder(convert, conversions, decoder, short_text, tmp_path_factory):
    """Converts ``decoder`` once for each target and quantization, and gives each test a copy."""

    def converted_decoder(target, quant, **choices):
        if (key := (target, quant, *choices.items())) not in conversions:
            options = {"quant": quant, "output": tmp_path_factory.mktemp(target), **choices}
            conversions[key] = convert(decoder, target, **options, **short_text)
        copy = shutil.copytree(conversions[key].bundle, tmp_path_factory.mktemp("copy") / "made")
        return replace(conversions[key], bundle=copy)

    return converted_decoder
