"""Inputs for calibration, repair and verification. They wait on disk, so memory stays flat."""

import copy
import hashlib
import itertools
import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import Preprocess
from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit.common.units import counted
from edgekit.errors import InputError, warn
from edgekit.tasks.tensors import fitted_inputs
from edgekit.vision.array_files import read_arrays
from edgekit.vision.pictures import open_picture
from edgekit.vision.preprocess import preprocess
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.recipe import GIVEN_DATA, Recipe
from edgekit_zoo.files.folders import files_under
from edgekit_zoo.vision.drawings import drawing, shaped_drawing

Sample = dict[str, Array]
#: A picture, or arrays that fit the model.
Item = Image.Image | Sample

_HELD_OUT_EVERY = 5
_MOST_HELD_OUT = 64
_MOST_VERIFIED = 512
_VIEWS = 4
_TUNING = 64
_MADE_UP = 24
_FEW = 20


class SampleSet:
    """A list of samples on disk. Each sample is a set of named arrays."""

    def __init__(self, bench: Workbench, first: Iterable[Mapping[str, Array]] = ()) -> None:
        self._bench = bench
        self.files: list[Path] = []
        for arrays in first:
            self.append(arrays)

    def append(self, arrays: Mapping[str, Array]) -> None:
        self.files.append(self._bench.path(".sample"))
        with self.files[-1].open("wb") as file:  # An .npz file takes many times as long to read.
            pickle.dump({name: np.array(array) for name, array in arrays.items()}, file, 5)

    def __getstate__(self) -> dict[str, object]:
        """Another process can read the samples, and add none."""
        return {"files": self.files}

    def first(self, count: int | None) -> "SampleSet":
        some = copy.copy(self)
        some._bench = self._bench  # Copying leaves it out, as pickling does.
        some.files = self.files[:count]
        return some

    def halves(self) -> tuple["SampleSet", "SampleSet"]:
        """The views of one photo stay together."""
        middle = len(self) // 2
        first, second = self.first(middle - middle % _VIEWS or middle), self.first(None)
        second.files = self.files[len(first) :]
        return first, second

    def __getitem__(self, index: int) -> Sample:
        with self.files[index].open("rb") as file:
            sample: Sample = pickle.load(file)  # From our own workspace.
        return sample

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class InputMaker:
    """Turns files, or nothing at all, into a model's inputs."""

    ports: Sequence[Port]
    recipe: Preprocess | None
    #: Inputs that the model takes. Made-up ones have their shapes in turn, and their values.
    examples: Sequence[Sample] = ()

    def sample(self, item: Item, view: int = 0) -> Sample:
        """Makes the model's inputs from an item.

        View 0 is what a user would get. The others are seeded crops.
        """
        if not isinstance(item, Image.Image):
            return item
        assert self.recipe is not None
        if view:
            draw = random.Random(view)
            width, height = (max(1, round(side * draw.uniform(0.6, 0.95))) for side in item.size)
            left, top = draw.randint(0, item.width - width), draw.randint(0, item.height - height)
            item = item.crop((left, top, left + width, top + height))
        return {self.ports[0].name: preprocess(item, self.recipe, self.ports[0].dtype)}

    def made_up(self, seed: int) -> Item:
        if self.recipe:
            return shaped_drawing(seed) if self.recipe.is_proportional else drawing(seed)
        draw = np.random.RandomState(seed)
        example, sample = self.examples[seed % len(self.examples)] if self.examples else {}, {}
        for port in self.ports:
            given = example.get(port.name)
            shape = [int(size) for size in port.shape] if given is None else list(given.shape)
            if given is not None and given.size and given.min() != given.max():
                values = draw.choice(given.ravel(), shape)
            else:  # 0 and 1 are valid as an index, a mask and a count.
                values = (
                    draw.normal(size=shape) if "float" in port.dtype else draw.rand(*shape) < 0.8
                )
            sample[port.name] = np.asarray(values, port.dtype)
        return sample

    def made_up_samples(self, first_seed: int, count: int) -> Iterator[Sample]:
        return (self.sample(self.made_up(first_seed + n)) for n in range(count))

    def made_up_for_the_gate(self) -> Iterator[Sample]:
        return self.made_up_samples(1000, 2 * _MADE_UP)

    def read(self, path: Path, most: int | None) -> Iterator[Item]:
        """Yields a folder's items in a seeded order, so that the first few come from all classes.

        Copies count once.
        """
        files = files_under(path.expanduser())
        random.Random(0).shuffle(files)
        skipped: list[str] = []
        seen: set[bytes] = set()
        for item in (item for file in files for item in self._items(file, skipped)):
            parts = [item] if isinstance(item, Image.Image) else list(item.values())
            if (key := hashlib.sha256(b"".join(p.tobytes() for p in parts)).digest()) not in seen:
                seen.add(key)
                yield item
                if len(seen) == most:
                    break
        wanted = "pictures" if self.recipe else ".npz or .npy files that fit the model"
        if not seen:
            advice = "" if self.recipe else " For pictures, convert with `preprocess=`."
            raise InputError(f"{path} holds no {wanted}. {''.join(skipped[:1])}{advice}".strip())
        if skipped:
            warn(f"Skipped {counted(len(skipped), 'file')} in {path}. The first: {skipped[0]}")

    def _items(self, file: Path, skipped: list[str]) -> Iterator[Item]:
        try:
            if self.recipe:
                yield open_picture(file, max(self.recipe.resize))
            else:
                yield from self._unstacked(read_arrays(file), file)
        except InputError as error:
            skipped.append(str(error))

    def _unstacked(self, given: Mapping[str, Array] | Array, file: Path) -> Iterator[Sample]:
        """A file holds one sample, or many along a first axis."""
        arrays = given if isinstance(given, Mapping) else {self.ports[0].name: given}
        shapes = {port.name: port.shape for port in self.ports}
        if list(arrays) == [f"arr_{n}" for n in range(len(shapes))]:  # NumPy's names for a row.
            arrays = dict(zip(shapes, arrays.values(), strict=True))
        rows = {}
        for name, array in arrays.items():
            shape = shapes.get(name, [])
            stack = array
            if shape[:1] == [1] and array.ndim in (len(shape) - 1, len(shape)):
                stack = array[:, None] if array.ndim == len(shape) else array[None, None]
            rows[name] = stack if stack.ndim == len(shape) + 1 else array[None]
        try:
            if len({len(stack) for stack in rows.values()}) > 1:
                raise InputError("Its arrays hold different numbers of samples.")
            for values in zip(*rows.values(), strict=True):
                if not all(v.dtype.kind != "f" or np.isfinite(v).all() for v in values):
                    raise InputError("It holds values that are not finite.")
                yield fitted_inputs(self.ports, dict(zip(rows, values, strict=True)))
        except InputError as error:
            raise InputError(f"{file}: {error}") from error


@dataclass(frozen=True)
class Samples:
    calibration: SampleSet
    #: What repair measures on.
    tuning: SampleSet
    #: From files that gave nothing to the other two.
    verification: SampleSet
    verified_on: str
    #: Whether they are random numbers, which tell nothing of the real inputs.
    is_noise: bool = False


def gather(maker: InputMaker, recipe: Recipe, bench: Workbench) -> Samples:
    calibration, verify_data = recipe.calibration, recipe.verify_data
    most = recipe.calibration_samples
    fit, tuning, held_out = SampleSet(bench), SampleSet(bench), SampleSet(bench)
    name = "drawn pictures" if maker.recipe else "random inputs"
    if calibration is None:
        fit = SampleSet(bench, maker.made_up_samples(0, _MADE_UP))
        tuning = SampleSet(bench, maker.made_up_samples(_MADE_UP, _MADE_UP))
    else:
        name = "what was held out of the calibration data"
        crops, count = SampleSet(bench), 0
        hold = 0 if verify_data else min(_MOST_HELD_OUT, most // (_HELD_OUT_EVERY - 1) + 1)
        for count, item in enumerate(maker.read(calibration, most + hold), 1):
            report("Reading samples", count, most + hold)
            views = range(1, _VIEWS if maker.recipe else 1)
            others = (maker.sample(item, count * _VIEWS + view) for view in views)
            if count % _HELD_OUT_EVERY == 2 and count // _HELD_OUT_EVERY < hold:
                for sample in (maker.sample(item), *others):
                    held_out.append(sample)
                continue
            fit.append(maker.sample(item))
            if len(tuning) < _TUNING:
                tuning.append(next(others, maker.sample(item)))
            for sample in itertools.islice(others, max(most - len(crops), 0)):
                crops.append(sample)
        report("Reading samples", 1, 1)
        fit.files = [*fit.files, *crops.files][:most]
        if not verify_data and not held_out:
            raise InputError(f"{calibration} holds one sample. Add more, or give `verify_data=`.")
        if count < _FEW:
            warn(f"{calibration} has only {count} samples. 100 are better.")
    if verify_data:
        held_out = SampleSet(bench, map(maker.sample, maker.read(verify_data, _MOST_VERIFIED)))
        name = GIVEN_DATA
    elif calibration is None:
        held_out = SampleSet(bench, maker.made_up_for_the_gate())
    return Samples(fit, tuning, held_out, name, calibration is None and not maker.recipe)
