"""A narrow encoder and decoder at a cut, trained by distillation as in BottleFit.

They start as the tensor's principal components. Then they learn to give the tensor back, and last
to give the model's outputs. The model itself is left as it is, and no labels are needed.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit_converters.calibration.samples import Sample, SampleSet
from edgekit_converters.emitters.pytorch.graph import TorchGraph
from edgekit_converters.models import nodes
from edgekit_converters.models.operands import TRANSLATED_TO_PYTORCH
from edgekit_converters.schemes.graph import QuantizedGraph
from edgekit_converters.splitting.cuts import Cut, Halves, cut_at

_BATCH, _SAMPLES_FOR_COMPONENTS, _WIDENING = 4, 64, 4
#: Running the server part is slow, so the second stage has this share of the first's steps.
_SECOND_STAGE = 0.25
_RATES = 1e-3, 3e-4
#: Training adds the noise of each of these depths in turn, so one pair serves them all.
_NOISY_BITS, _SPREADS_IN_RANGE = (8, 6, 4), 12


class _Bottleneck(nn.Module):
    def __init__(self, examples: Tensor, width: int) -> None:
        """``examples`` are tensors at the cut, scaled to a mean square of 1."""
        super().__init__()
        channels, wider = examples.shape[1], _WIDENING * width
        self.encoder = nn.Conv2d(channels, width, 3, padding=1)
        self.decoder = nn.Conv2d(width, channels, 1)
        self.context = nn.Conv2d(width, wider, 3, padding=1)
        self.correction = nn.Conv2d(wider, channels, 1)
        self._depths = itertools.cycle(_NOISY_BITS)
        self.rectifies = bool(examples.min() >= 0)
        rows = examples.movedim(1, 0).flatten(1)
        mean, components = rows.mean(1), torch.linalg.eigh(rows.cov()).eigenvectors[:, -width:]
        start = {name: torch.zeros_like(values) for name, values in self.state_dict().items()}
        start["encoder.weight"][..., 1, 1], start["encoder.bias"] = components.T, -mean @ components
        start["decoder.weight"][..., 0, 0], start["decoder.bias"] = components, mean
        start["context.weight"] = self.context.weight / (components.T @ rows).std()
        self.load_state_dict(start)

    def forward(self, tensor: Tensor) -> Tensor:
        sent = self.encoder(tensor)
        step = _SPREADS_IN_RANGE * sent.std() / 2 ** next(self._depths)
        sent = sent + step * (torch.rand_like(sent) - 0.5)
        back: Tensor = self.decoder(sent) + self.correction(self.context(sent).relu())
        return back.relu() if self.rectifies else back


def with_bottleneck(made: QuantizedGraph, cut: Cut, width: int, steps: int) -> Halves:
    """Returns the two parts, between which go ``width`` channels."""
    job, halves = made.job, cut_at(made.model, cut)
    teacher = cut_at(job.model, cut).server
    if strange := {nodes.kind(node) for node in teacher.graph} - TRANSLATED_TO_PYTORCH:
        raise InputError(f"A bottleneck cannot be trained through {', '.join(sorted(strange))}.")
    head, tail = job.bench.open(halves.device), TorchGraph(job.bench.save(teacher), {})
    pictures = track(list(range(len(job.samples.calibration))), "Running the device part")
    across = -1 if job.meaning.preprocess and job.meaning.preprocess.layout == "nchw" else -2

    def mirrored(sample: Sample) -> Iterator[Sample]:
        yield sample
        yield {name: np.ascontiguousarray(np.flip(x, across)) for name, x in sample.items()}

    both = (x for number in pictures for x in mirrored(job.samples.calibration[number]))
    tensors = SampleSet(job.bench, map(head, both))

    def read(numbers: list[int]) -> Tensor:
        return torch.from_numpy(np.concatenate([tensors[n][cut.tensor] for n in numbers]))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        examples = read(list(range(0, len(tensors), 2))[:_SAMPLES_FOR_COMPONENTS])
        size = float(examples.square().mean().sqrt())
        # The float model's tensor has the channels that equalisation changed.
        factors = torch.as_tensor(size * made.scheme.factors.get(cut.tensor, 1.0))
        pair = _Bottleneck(examples / size, width)
        batches = (
            read(torch.randint(len(tensors), (_BATCH,)).tolist()) / size for _ in itertools.count()
        )
        _train(pair, batches, lambda tensor: tail(tensor * factors), steps)
    return _inserted(pair, halves, size)


def _train(
    pair: _Bottleneck,
    batches: Iterator[Tensor],
    tail: Callable[[Tensor], tuple[Tensor, ...]],
    steps: int,
) -> None:
    def outputs_error(ours: Tensor, truth: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = tail(truth[None])
        pairs = zip(tail(ours[None]), wanted, strict=True)
        return torch.stack(
            [functional.mse_loss(x, y) / y.var() for x, y in pairs if x.requires_grad]
        ).sum()

    for stage, count in enumerate((steps, max(int(steps * _SECOND_STAGE), 1))):
        # The encoder sums far more inputs than the others, so equal steps would move it further.
        rest = [p for name, p in pair.named_parameters() if not name.startswith("encoder")]
        groups: list[dict[str, Any]] = [
            {"params": rest},
            {"params": pair.encoder.parameters(), "lr": _RATES[stage] / 5},
        ]
        optimizer = torch.optim.Adam(groups, _RATES[stage])
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, count)
        for _ in track(range(count), ("Matching the tensor", "Matching the outputs")[stage]):
            back = pair(batch := next(batches))
            loss = functional.mse_loss(back, batch)
            if stage:
                loss = loss + torch.stack(list(map(outputs_error, back, batch))).mean()
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()


def _inserted(pair: _Bottleneck, halves: Halves, size: float) -> Halves:
    """Puts the encoder at the end of the device part, and the decoder before the server part."""

    def convolution(
        graph: ir.Graph, name: str, x: ir.Value, before: float, after: float
    ) -> ir.Value:
        layer = cast(nn.Conv2d, getattr(pair, name))
        weight, bias = (p.detach().numpy() * np.float32(after) for p in layer.parameters())
        given: dict[str, Array] = {"weight": weight * np.float32(before), "bias": bias}
        constants = (nodes.add_constant(graph, f"{name}.{k}", v) for k, v in given.items())
        pads = [weight.shape[-1] // 2] * 4
        return nodes.add_node(graph, "Conv", [x, *constants], f"bottleneck.{name}", pads=pads)

    device, server = halves.device.graph, halves.server.graph
    [tensor], [received] = device.outputs, server.inputs
    sent = device.outputs[0] = convolution(device, "encoder", tensor, 1 / size, 1)
    batch, _, *sides = nodes.shape_of(tensor)
    sent.type, sent.shape = tensor.type, ir.Shape([batch, pair.encoder.out_channels, *sides])
    narrow = nodes.like(ir.Value(name=sent.name), sent)
    context = convolution(server, "context", narrow, 1, 1)
    rectified = nodes.add_node(server, "Relu", [context], "bottleneck.rectified")
    addends = (
        convolution(server, n, x, 1, size)
        for n, x in (("decoder", narrow), ("correction", rectified))
    )
    back = nodes.add_node(server, "Add", list(addends), "bottleneck.sum")
    if pair.rectifies:
        back = nodes.add_node(server, "Relu", [back], "bottleneck.output")
    received.replace_all_uses_with(back)
    server.inputs[0] = narrow
    return Halves(nodes.tidy(halves.device), nodes.tidy(halves.server))
