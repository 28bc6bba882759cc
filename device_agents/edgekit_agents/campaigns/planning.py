"""Checking a campaign file whole, and multiplying it out. No device is touched."""

import math
import random
import shlex
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from edgekit.errors import InputError
from edgekit.files.schema import Place, Strict, changed
from edgekit.files.text import digest_of, read_text
from edgekit.files.yaml_documents import Document, parse_document
from edgekit_agents.campaigns import conversations
from edgekit_agents.campaigns.identity import circumstances, measured_under
from edgekit_agents.campaigns.store import Store
from edgekit_agents.devices import DeviceSpec, Settings, open_device, url_keys
from edgekit_agents.measuring.endpoints import NETWORK, Endpoint
from edgekit_agents.measuring.measurement import (
    Conditions,
    Generation,
    Program,
    Subject,
    Workload,
    model_subject,
    program_subject,
)
from edgekit_agents.measuring.outcomes import METER
from edgekit_agents.measuring.programs import obstacle
from edgekit_agents.sensors.kinds import KINDS

if TYPE_CHECKING:
    from edgekit_agents.campaigns.conversions import PlannedConversion

MAX_BYTES = 1 << 20
MAX_TRIALS = 100_000

_Some = Annotated[dict[str, Any], Field(min_length=1)]
_Words = Annotated[
    list[str], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]
_PROGRAMS: tuple[Program, ...] = ("llama_bench", "benchmark_model")
#: The keys under these are the user's own names.
_NAMED = {("models",), ("devices",), ("workloads",)}
_RECIPE_PATHS = ("calibration", "verify_data", "labels", "preprocess")
_USED_BY = {
    "prompt_tokens": ("fixed", "sustained"),
    "new_tokens": ("fixed", "sustained", "conversation"),
    "inferences": ("latency", "sustained"),
    "duration_s": ("sustained",),
    "runs": ("fixed", "latency", "conversation"),
}


def _share(value: Any) -> Any:
    is_percentage = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percentage else value


class CampaignFile(Conditions):
    version: Annotated[Literal["1"], BeforeValidator(str)] = "1"
    name: str | None = None
    models: _Some
    devices: dict[str, Any] = {}
    workloads: _Some
    settings: dict[str, Any] = {}
    repeats: int = Field(default=3, ge=1, le=10_000)
    #: More rounds follow until each speed's 95% interval is within this share of its mean.
    precision: Annotated[float, Field(gt=0, lt=1), BeforeValidator(_share)] | None = None
    max_repeats: int = Field(default=30, ge=2, le=10_000)
    retries: int = Field(default=1, ge=0, le=100)
    seed: int = 0
    choices: str | None = None
    answers: Literal["letter", "text", "from-0", "from-1"] | None = None

    @property
    def conditions(self) -> Conditions:
        return Conditions(**self.model_dump(include=set(Conditions.model_fields)))


class _ProgramEntry(Strict):
    program: str
    model: str
    args: _Words = []
    #: Other files to copy, such as its shared libraries.
    files: list[str] = []
    on_device: bool = False


class FloatSource(Strict):
    """The float model that a loose file is scored against, and on what."""

    source: str
    data: Path | None = None


@dataclass(frozen=True)
class ConfigurationKey:
    model: str
    device: str
    workload: str
    settings: str


@dataclass(frozen=True)
class Configuration:
    key: ConfigurationKey
    settings: Settings


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    cell: Configuration
    repeat: int
    #: Stored results may have it under this id, which does not cover its circumstances.
    short_id: str

    @staticmethod
    def of(work: str, circumstances: str, cell: Configuration, repeat: int) -> "PlannedTrial":
        """Makes the ids from a digest of the work, and one of its circumstances."""
        full = digest_of(work[:16], circumstances)
        return PlannedTrial(f"{full[:16]}-{repeat}", cell, repeat, f"{work[:16]}-{repeat}")

    def as_stored(self, store: Store, spec: DeviceSpec, conditions: Conditions) -> "PlannedTrial":
        """Returns the trial with its short id, if it was stored under that in the same
        circumstances.
        """
        earlier = store.get(self.short_id)
        is_same = earlier and measured_under(earlier, spec, conditions)
        return replace(self, id=self.short_id) if is_same and not store.get(self.id) else self


@dataclass
class Campaign:
    text: str
    name: str
    file: CampaignFile
    settings: list[Settings]
    subjects: dict[str, Subject] = field(default_factory=dict)
    #: The subjects that are only outlines so far.
    conversions: dict[str, "PlannedConversion"] = field(default_factory=dict)
    devices: dict[str, DeviceSpec] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)
    #: For each model, the devices that it is for.
    only_on: dict[str, list[str]] = field(default_factory=dict)
    #: Multiple-choice questions for each language model.
    choices: Path | None = None
    generations: dict[str, Generation] = field(default_factory=dict)
    #: For the loose files that name one.
    sources: dict[str, FloatSource] = field(default_factory=dict)

    def stored_trials(
        self, device: str, store: Store, rounds: int | None = None
    ) -> list[PlannedTrial]:
        spec, conditions = self.devices[device], self.file.conditions
        return [trial.as_stored(store, spec, conditions) for trial in self.trials(device, rounds)]

    def cells(self) -> list[Configuration]:
        cells = {}
        for model, workload, settings in product(self.subjects, self.workloads, self.settings):
            fits = self.workloads[workload].fits(self.subjects[model])
            for device in self.only_on[model] if fits else ():
                own = self.devices[device].settings.model_dump(exclude_none=True)
                fixed = {} if device == NETWORK else settings.model_dump(exclude_none=True) | own
                label = " ".join(f"{name}={value}" for name, value in sorted(fixed.items()))
                key = ConfigurationKey(model, device, workload, label)
                cells[key] = Configuration(key, Settings(**fixed))
        return list(cells.values())

    def trials(self, device: str, rounds: int | None = None) -> list[PlannedTrial]:
        """Lists a device's trials, with each round shuffled anew, so that heat and time favour no
        cell.

        An id covers all that decides the result, so an edited file keeps the trials it still has.
        """
        cells, planned = [cell for cell in self.cells() if cell.key.device == device], []
        spec = self.devices[device]
        around = circumstances(spec, self.file.conditions)
        options = spec.model_dump_json(exclude={"url"}, exclude_defaults=True)
        method = self.file.model_dump_json(include={"energy", "phase_s", "gauge_updates"})
        for repeat in range(rounds or self.file.repeats):
            random.Random(f"{self.file.seed} {device} {repeat}").shuffle(cells)
            for cell in cells:
                subject, workload = self.subjects[cell.key.model], self.workloads[cell.key.workload]
                work = workload.model_dump_json(exclude_defaults=True)
                digest = digest_of(*vars(cell.key).values(), subject.sha256, work, options, method)
                planned.append(PlannedTrial.of(digest, around, cell, repeat))
        return planned


class _Reader:
    def __init__(self, document: Document, folder: Path) -> None:
        self._document, self._folder = document, folder
        self.sources: dict[str, FloatSource] = {}

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Gives an error the key and the line that it is about."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self._document.name}, line"):
                raise
            raise self._document.error(place, str(error)) from error

    def path(self, given: str) -> Path:
        return (self._folder / Path(given).expanduser()).absolute()

    def _entry(self, value: Any, short_for: str) -> dict[str, Any]:
        if not isinstance(value, str | dict):
            raise InputError(f"it must be a {short_for}, or keys with their values")
        return {short_for: value} if isinstance(value, str) else dict(value)

    def model(
        self, value: Any, place: Place
    ) -> tuple["Subject | PlannedConversion", list[str] | None, Generation]:
        entry = self._entry(value, "bundle")
        only = entry.pop("devices", None)
        given = {key: entry.pop(key) for key in Generation.model_fields if key in entry}
        if isinstance(given.get("draft"), str):
            given["draft"] = self.path(given["draft"])
        generation = self._document.read(Generation, given, place)
        kinds = [
            key for key in ("bundle", "file", "convert", "endpoint", *_PROGRAMS) if key in entry
        ]
        if len(kinds) != 1 or not isinstance(source := entry.pop(kinds[0]), str):
            raise InputError(
                f"it needs one of bundle, file, convert, endpoint, {' or '.join(_PROGRAMS)}"
            )
        devices = [only] if isinstance(only, str) else only
        return self._subject(kinds[0], source, entry, place), devices, generation

    def _subject(
        self, kind: str, given: str, entry: dict[str, Any], place: Place
    ) -> "Subject | PlannedConversion":
        for program in _PROGRAMS:
            if kind == program:
                peer = self._document.read(_ProgramEntry, {"program": given, **entry}, place)
                to_copy = () if peer.on_device else (given, peer.model, *peer.files)
                files = list(map(self.path, to_copy))
                names = [path.name for path in files[:2]] or [given, peer.model]
                return program_subject(program, [*names, *peer.args], files)
        if kind == "endpoint":
            return self._document.read(Endpoint, {"endpoint": given, **entry}, place).subject()
        if kind in ("bundle", "file"):
            subject = model_subject(self.path(given))
            if entry and subject.kind == "file":
                self.sources[str(place[-1])] = self._float_source(entry, subject, place)
            for key in entry if subject.kind == "bundle" else ():
                raise self._document.error((*place, key), "a bundle is converted already")
            return subject
        from edgekit_agents.campaigns.conversions import PlannedConversion

        for key in _RECIPE_PATHS:
            if isinstance(path := entry.get(key), str) and len(path) < 256:
                if self.path(path).exists():
                    entry[key] = str(self.path(path))
                elif key in _RECIPE_PATHS[:2]:
                    raise self._document.error((*place, key), f"{path} does not exist")
        return PlannedConversion.read(self._path_or_name(given), entry, self._document, place)

    def _path_or_name(self, given: str) -> str:
        return str(self.path(given)) if self.path(given).exists() else given

    def _float_source(self, entry: dict[str, Any], subject: Subject, place: Place) -> FloatSource:
        given = self._document.read(FloatSource, entry, place)
        data = given.data and self.path(str(given.data))
        if data and not data.exists():
            raise self._document.error((*place, "data"), f"{given.data} does not exist")
        if not (data or subject.is_text):
            raise InputError("to score a vision or tensor model, it needs `data` too")
        return FloatSource(source=self._path_or_name(given.source), data=data)

    def device(self, value: Any, place: Place) -> DeviceSpec:
        entry = self._entry(value, "url")
        if isinstance(entry.get("url"), str):
            entry |= url_keys(entry["url"])
        if isinstance(entry.get("app_file"), str):
            entry["app_file"] = self.path(entry["app_file"])
            if not entry["app_file"].exists():
                raise self._document.error((*place, "app_file"), "there is no such file")
        for program in (key for key in _PROGRAMS if isinstance(entry.get(key), str)):
            entry[program] = self._path_or_name(entry[program])
        spec = self._document.read(DeviceSpec, entry, place)
        if spec.power_source not in (None, METER, *KINDS):
            known = ", ".join(KINDS)
            raise self._document.error((*place, "power_source"), f"it is not one of {known}")
        return spec

    def workload(self, value: Any, place: Place) -> Workload:
        entry = self._entry(value, "kind")
        file = entry.pop("file", None)
        workload = self._document.read(Workload, entry, place)
        for key, kinds in _USED_BY.items():
            if key in entry and workload.kind not in kinds:
                raise self._document.error((*place, key), f"it has no meaning for {workload.kind}")
        if workload.kind == "check":
            raise InputError("every trial is checked, so check is no workload")
        if (workload.kind == "conversation") != bool(file or workload.conversations):
            raise InputError("a conversation needs a file, and no other workload takes one")
        if not file:
            return workload
        with self.at(*place, "file"):
            text = read_text(self.path(str(file)), conversations.MAX_BYTES)
            turns = conversations.parse_conversations(text, str(file))
        return changed(workload, conversations=turns)

    def settings(self, given: dict[str, Any]) -> list[Settings]:
        lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
        count = 1
        for key, values in lists.items():
            if not 0 < (count := count * len(values)) <= MAX_TRIALS:
                raise self._document.error(("settings", key), "it has no values, or too many")
        rows = (dict(zip(lists, row, strict=True)) for row in product(*lists.values()))
        return [self._document.read(Settings, row, ("settings",)) for row in rows]


def read_campaign(path: Path) -> Campaign:
    text = read_text(path, MAX_BYTES)
    document = parse_document(text, str(path), _NAMED.__contains__)
    if not isinstance(document.values, dict):
        raise InputError(f"{path} must hold the keys models, devices and workloads.")
    file, reader = document.read(CampaignFile, document.values), _Reader(document, path.parent)
    campaign = Campaign(text, file.name or path.stem, file, reader.settings(file.settings))
    for name, value in file.devices.items():
        with reader.at("devices", name):
            if name == NETWORK:
                raise InputError("that name stands for the endpoints. Choose another")
            campaign.devices[name] = reader.device(value, ("devices", name))
    for name, value in file.workloads.items():
        with reader.at("workloads", name):
            campaign.workloads[name] = reader.workload(value, ("workloads", name))
    for name, value in file.models.items():
        with reader.at("models", name):
            subject, only, campaign.generations[name] = reader.model(value, ("models", name))
            if not isinstance(subject, Subject):
                campaign.conversions[name], subject = subject, subject.outline()
            if subject.kind == "endpoint":
                if only:
                    raise InputError("an endpoint is measured from this host, and takes no devices")
                only, campaign.devices[NETWORK] = [NETWORK], DeviceSpec(url=NETWORK)
            elif not file.devices:
                raise InputError("it needs a device, and the file has no `devices`")
            campaign.subjects[name] = subject.generating(campaign.generations[name])
            campaign.only_on[name] = list(map(str, only or file.devices))
    campaign.sources = reader.sources
    if file.choices:
        from edgekit_agents.campaigns.conversions import check_questions

        with reader.at("choices"):
            campaign.choices = check_questions(reader.path(file.choices), file.answers)
    _check_fit(campaign, reader)
    return campaign


def _check_fit(campaign: Campaign, reader: _Reader) -> None:
    devices = {}
    for name in campaign.file.devices:
        with reader.at("devices", name):
            devices[name] = open_device(campaign.devices[name])
    for name, subject in campaign.subjects.items():
        with reader.at("models", name):
            if not any(workload.fits(subject) for workload in campaign.workloads.values()):
                needed = "fixed" if subject.is_text else "latency"
                raise InputError(f"no workload is for this model. Add one of the kind {needed}")
            for device in [] if subject.kind == "endpoint" else campaign.only_on[name]:
                if device not in devices:
                    raise InputError(f"there is no device {device!r} in this file")
                for workload in (w for w in campaign.workloads.values() if w.fits(subject)):
                    if why := obstacle(
                        subject, workload, devices[device], campaign.devices[device]
                    ):
                        advice = "Give the model a list of `devices`"
                        raise InputError(f"it cannot run on {device}: {why}. {advice}")
    for name, workload in campaign.workloads.items():
        with reader.at("workloads", name):
            if not any(map(workload.fits, campaign.subjects.values())):
                raise InputError(f"no model can run a workload of the kind {workload.kind}")
    with reader.at("repeats"):
        axes: list[Sized] = [
            campaign.subjects,
            campaign.devices,
            campaign.workloads,
            campaign.settings,
        ]
        rounds = max(
            campaign.file.repeats, campaign.file.max_repeats if campaign.file.precision else 0
        )
        if math.prod(map(len, axes)) * rounds > MAX_TRIALS:
            raise InputError(f"the matrix has more than {MAX_TRIALS:,} trials")
    for cell in campaign.cells():
        name = cell.key.device
        for key in (k for k in cell.settings.model_fields_set if k not in devices[name].fixable):
            own = key in campaign.devices[name].settings.model_fields_set
            with reader.at(*(("devices", name) if own else ()), "settings", key):
                raise InputError(f"{name} has no such setting. Put it under the devices that do")
