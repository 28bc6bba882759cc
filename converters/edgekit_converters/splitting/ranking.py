"""Each way to run a model across a link: what it sends, what it loses, and how long it takes."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from edgekit.bundle.manifest import Depth
from edgekit.common.arrays import Array
from edgekit.split import wire
from edgekit.vision.pictures import open_picture
from edgekit.vision.preprocess import levels_of, normalized
from edgekit_converters.calibration.samples import Sample, SampleSet
from edgekit_converters.models import nodes
from edgekit_converters.models.workbench import Run
from edgekit_converters.quantizers.ranges import Histogram
from edgekit_converters.schemes.graph import GraphConversion
from edgekit_converters.splitting.cuts import Halves
from edgekit_converters.tasks.bars import Bar
from edgekit_converters.tasks.scoring.distance import Figures
from edgekit_converters.verification.timing import latency_s

DEPTHS, JPEG_QUALITIES = (8, 6, 4, 2), (95, 75, 50, 25)

_SAMPLES_FOR_RANGES = 32
#: The headers of a request and its answer, and the time that both ends spend on HTTP.
_HEADER_BYTES, _HTTP_MS = 450, 3
#: A part that has waited for the link starts with cold caches and sleeping threads.
_AFTER_WAITING = 1.07
_CODEC_SPAN_S = 0.02

Kind = Literal["local", "jpeg", "cut", "bottleneck"]


@dataclass(frozen=True)
class Network:
    bandwidth_mbit: float
    #: Of a round trip.
    delay_ms: float

    def time_ms(self, payload_bytes: float) -> float:
        sending_ms = 8 * (payload_bytes + _HEADER_BYTES) / (1000 * self.bandwidth_mbit)
        return self.delay_ms + sending_ms + _HTTP_MS


@dataclass(frozen=True)
class Way:
    kind: Kind
    #: The first layer on the server, if the model is cut.
    cut: str | None
    #: The tensor's bits, or the JPEG's quality.
    level: int | None
    #: The mean over the pictures.
    sent_bytes: int
    figures: Figures
    passes: bool
    device_ms: float
    link_ms: float
    server_ms: float

    @property
    def total_ms(self) -> float:
        return self.device_ms + self.link_ms + self.server_ms

    @property
    def agreement(self) -> float | None:
        shares = (self.figures.get(key) for key in ("top1_agreement", "boxes_found"))
        return next((share for share in shares if share is not None), None)

    @property
    def name(self) -> str:
        if self.cut is None:
            return "all on the device" if self.kind == "local" else f"JPEG of quality {self.level}"
        return f"{self.kind} before {self.cut}, {self.level} bits"

    def described(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key not in ("figures", "level")}
        level = {"quality" if self.kind == "jpeg" else "bits": self.level}
        return own | level | self.figures | {"total_ms": self.total_ms}


@dataclass(frozen=True)
class Codec:
    """Turns an array into bytes on the device, and those into an array on the server."""

    level: int
    encode: Callable[[Array], bytes]
    decode: Callable[[bytes], Array]


@dataclass(frozen=True)
class Candidate:
    """A model in two parts, and for each depth the integers that go between them."""

    halves: Halves
    depths: dict[int, Depth]

    @staticmethod
    def calibrated(halves: Halves, job: GraphConversion) -> "Candidate":
        """Each depth gets the range with the least squared error."""
        histogram, head = Histogram(), job.bench.open(halves.device)
        for sample in job.samples.calibration.first(_SAMPLES_FOR_RANGES):
            histogram.add(*head(sample).values())
        grids = {bits: histogram.grid(bits) for bits in DEPTHS}
        return Candidate(halves, {n: Depth(scale=g.scale, zero=g.zero) for n, g in grids.items()})

    def codec(self, bits: int) -> Codec:
        shape, depth = nodes.shape_of(self.halves.server.graph.inputs[0]), self.depths[bits]
        return Codec(
            bits,
            lambda tensor: wire.encode(tensor, bits, depth),
            lambda body: wire.decode(body, shape, bits, depth),
        )


def _jpeg_codec(quality: int, job: GraphConversion, dtype: str) -> Codec:
    """Sends the picture at the model's own size, which is the least that the server needs."""
    pixels = job.meaning.preprocess
    assert pixels is not None

    def encode(values: Array) -> bytes:
        levels, file = np.rint(255 * levels_of(values, pixels)).astype(np.uint8), io.BytesIO()
        Image.fromarray(levels.squeeze()).save(file, "JPEG", quality=quality, optimize=True)
        return file.getvalue()

    return Codec(quality, encode, lambda body: normalized(open_picture(body), pixels, dtype))


class Scorer:
    """Scores ways on some pictures. Packing and unpacking are timed on this machine."""

    def __init__(
        self, job: GraphConversion, samples: SampleSet, bar: Bar, network: Network
    ) -> None:
        self._job, self._samples, self._bar, self._network = job, samples, bar, network
        self._truths = job.outputs_for(samples)
        self._reply_bytes = len(wire.write_reply(self._truths[0]))

    def without_a_cut(self, whole: Run, times_ms: tuple[float, float]) -> list[Way]:
        """``times_ms`` are those of the whole model, on the device and on the server."""
        job, [(name, picture)] = self._job, self._samples[0].items()
        figures = job.distance_of(map(whole, self._samples), self._truths).figures
        local = Way(
            "local", None, None, 0, figures, not self._bar.faults(figures), times_ms[0], 0, 0
        )
        codecs = [_jpeg_codec(quality, job, picture.dtype.name) for quality in JPEG_QUALITIES]
        sent = self._remote(
            "jpeg", None, dict, codecs, lambda x: whole({name: x}), (0, times_ms[1])
        )
        return [local, *sent]

    def across(
        self, kind: Kind, cut: str, candidate: Candidate, times_ms: tuple[float, float]
    ) -> Iterator[Way]:
        """Yields a way for each depth. ``times_ms`` are those of the two parts."""
        head, tail = map(self._job.bench.open, vars(candidate.halves).values())
        name = str(candidate.halves.server.graph.inputs[0].name)
        codecs = list(map(candidate.codec, candidate.depths))
        return self._remote(kind, cut, head, codecs, lambda x: tail({name: x}), times_ms)

    def _remote(
        self,
        kind: Kind,
        cut: str | None,
        head: Run,
        codecs: Sequence[Codec],
        tail: Callable[[Array], Sample],
        times_ms: tuple[float, float],
    ) -> Iterator[Way]:
        job, sizes = self._job, [0] * len(codecs)
        distances = [job.task.distance(job.meaning) for _ in codecs]
        for sample, truth in zip(self._samples, self._truths, strict=True):
            [tensor] = head(sample).values()
            for number, codec in enumerate(codecs):
                sizes[number] += len(body := codec.encode(tensor))
                distances[number].add(tail(codec.decode(body)), truth)
        for codec, size, distance in zip(codecs, sizes, distances, strict=True):
            sent_bytes, figures = round(size / len(self._samples)), distance.figures
            yield Way(
                kind,
                cut,
                codec.level,
                sent_bytes,
                figures,
                not self._bar.faults(figures),
                _AFTER_WAITING * times_ms[0]
                + 1000 * latency_s(codec.encode, tensor, _CODEC_SPAN_S),
                self._network.time_ms(sent_bytes + self._reply_bytes),
                _AFTER_WAITING * times_ms[1]
                + 1000 * latency_s(codec.decode, codec.encode(tensor), _CODEC_SPAN_S),
            )
