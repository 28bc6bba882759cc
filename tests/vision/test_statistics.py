"""Calibration's shortcuts give what counting every value gives."""

import numpy as np
import onnx_ir as ir
import pytest
import torch

from edgekit_converters.calibration.graph_statistics import moments
from edgekit_converters.calibration.samples import SampleSet
from edgekit_converters.models.graph_layers import find_layers
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.quantizers.ranges import Histogram
from tests.support import graphs


def test_a_grouped_convolutions_mean_is_that_of_all_its_windows_at_every_size(tmp_path):
    text = """(float[1, 4, H, W] x) => (float[1, 4, A, B] y) {
        y = Conv <group = 2, strides = [2, 1], pads = [1, 1, 1, 1]> (x, w)
    }"""
    model = ir.load(graphs.save(tmp_path / "m.onnx", text, w=graphs.normal(4, 2, 3, 3)))
    inputs = [n + graphs.normal(1, 4, side, 6, seed=n) for n, side in enumerate((5, 5, 8, 5))]
    bench = Workbench(tmp_path)
    samples = SampleSet(bench, ({"x": x} for x in inputs))
    [(_, seen)] = moments(model, find_layers(model.graph), samples, bench)
    unfold = torch.nn.Unfold(3, padding=1, stride=(2, 1))
    windows = torch.cat([unfold(torch.tensor(x))[0] for x in inputs], dim=1)
    assert seen.mean_and_gram()[0] == pytest.approx(windows.mean(dim=1).numpy(), abs=1e-5)


def test_a_large_maps_range_is_not_that_of_a_few_columns():
    sampled, counted = Histogram(), Histogram()
    for seed in range(22):
        values = graphs.normal(256, 14, 14, seed=seed) * np.float32([1, *[3] * 6] * 2)
        sampled.add(values)
        for part in np.split(values, 4):
            counted.add(part)
    assert (sampled.low, sampled.high) == (counted.low, counted.high)
    assert sampled.grid(8).scale == pytest.approx(counted.grid(8).scale, rel=0.1)
