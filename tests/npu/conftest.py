import pytest

import edgekit

CHUNK = 8


@pytest.fixture(scope="package")
def npu_options():
    """A budget that gives some matrices hot channels, and not all."""
    return {"quant": "w8a8", "chunk": CHUNK, "target_kl": 0, "max_hot_share": 0.1}


@pytest.fixture(scope="package")
def npu_bundle(checkpoint, npu_options, tmp_path_factory):
    output = tmp_path_factory.mktemp("npu")
    return edgekit.convert(checkpoint, output=output, target="npu", **npu_options).bundle
