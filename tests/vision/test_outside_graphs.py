"""The comparison of outside ONNX files with ONNX Runtime can fail."""

import onnx

import edgekit
from benchmarks.outside.graphs import check
from tests.support import graphs


def test_the_check_of_outside_graphs_tells_equal_from_wrong(tmp_path, monkeypatch):
    source = graphs.mlp(tmp_path / "m.onnx")
    assert check(source).verdict == "equal"
    model, convert = onnx.load(source), edgekit.convert
    model.graph.node[0].attribute[1].f = 0.51  # The Gemm's alpha.
    onnx.save(model, other := tmp_path / "other.onnx")
    monkeypatch.setattr(edgekit, "convert", lambda _, **options: convert(other, **options))
    assert check(source).verdict == "wrong"
