"""A results folder. A trial is in it whole or not at all. docs/campaigns.md describes it."""

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import filelock
from pydantic import BaseModel

from edgekit._errors import InputError
from edgekit._files import csv_cell, read_json_object
from edgekit._schema import validate
from edgekit_agents.outcomes import Notes, Timeline
from edgekit_agents.results import BenchResult

FORMAT_VERSION = 1

_HEADER, _RECORD = "campaign.json", "result.json"
_Model = TypeVar("_Model", bound=BaseModel)


class Header(BaseModel):
    format_version: int = FORMAT_VERSION
    #: Tells this campaign's runs from others on a device.
    id: str
    name: str
    #: The campaign file, and the trials that it asked for when it last ran.
    text: str
    trials: list[str]


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    model: str
    device: str
    workload: str
    settings: str
    repeat: int
    status: str
    message: str = ""
    attempts: int
    finished: datetime
    edgekit: str
    #: The workload and the conditions, with their defaults.
    method: dict[str, dict[str, Any]]
    sha256: str
    size_bytes: int | None
    kl: float | None
    top1_agreement: float | None
    result: BenchResult | None = None
    notes: Notes | None = None
    timeline: Timeline | None = None
    #: On the campaign's ``choices``, with the keys of ``eval --task choice``.
    choice: dict[str, Any] | None = None


def _read(schema: type[_Model], path: Path) -> _Model:
    value = read_json_object(path)
    if isinstance(version := value.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade edgekit.")
    return validate(schema, value, str(path))


def _write(path: Path, text: str) -> None:
    fresh = path.with_name(f".{path.name}.new")
    with fresh.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / _HEADER
        self.id = _read(Header, path).id if path.exists() else secrets.token_hex(4)

    def begin(self, name: str, text: str, trials: Sequence[str]) -> None:
        header = Header(id=self.id, name=name, text=text, trials=list(trials))
        _write(self.folder / _HEADER, header.model_dump_json(indent=1))

    def get(self, trial: str) -> Record | None:
        path = self.folder / "trials" / Path(trial).name / _RECORD
        return _read(Record, path) if path.exists() else None

    def add(self, record: Record, files: Mapping[str, str]) -> None:
        """The record goes last, and is what makes the trial count."""
        folder = self.folder / "trials" / record.id
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, text in files.items():
            if text and name != _RECORD:
                (folder / Path(name).name).write_text(text, encoding="utf-8")
        _write(folder / _RECORD, record.model_dump_json())

    def update(self, record: Record) -> None:
        _write(self.folder / "trials" / record.id / _RECORD, record.model_dump_json())

    def export(self, records: Sequence[Record]) -> None:
        _write(self.folder / "results.csv", as_csv(records))


@contextmanager
def opened(folder: Path) -> Iterator[Store]:
    """For one process at a time."""
    others = [path for path in folder.glob("[!.]*") if path.name != "bundles"]
    if folder.is_file() or (others and not (folder / _HEADER).exists()):
        raise InputError(f"{folder} exists and holds no campaign's results. Change -o.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"Another process is running the campaign in {folder}.") from error
    with lock:
        yield Store(folder)


def read_results(folder: Path) -> tuple[Header, list[Record]]:
    if not (folder / _HEADER).is_file():
        raise InputError(f"{folder} holds no results: it has no {_HEADER}. Run `edgekit campaign`.")
    header, store = _read(Header, folder / _HEADER), Store(folder)
    return header, [record for trial in header.trials if (record := store.get(trial))]


_OWN = ("id", "model", "device", "workload", "settings", "repeat", "status", "message", "finished")
CHOICE_FIGURES = ("accuracy", "order_free_accuracy")
_OWN_FIGURES = ("size_bytes", "kl", "top1_agreement")
_FIGURES = (
    *("launch", "target", "quant", "threads", "load_ms", "time_to_first_token_ms", "latency_ms"),
    *("prefill_tokens_per_s", "decode_tokens_per_s", "peak_rss_bytes", "energy_j", "max_temp_c"),
    "throttled",
)


def as_csv(records: Sequence[Record]) -> str:
    rows = []
    for record in records:
        row = {key: getattr(record, key) for key in (*_OWN, *_OWN_FIGURES)}
        row |= {key: getattr(record.result, key, None) for key in _FIGURES}
        row |= {key: record.choice[key] for key in CHOICE_FIGURES} if record.choice else {}
        if result := record.result:
            row["flags"] = "; ".join(result.flags)
            row |= {
                f"latency_{p}_ms": ms for p, ms in (result.latency_percentiles_ms or {}).items()
            }
            row |= result.sustained.model_dump() if result.sustained else {}
            if energy := result.energy:
                row |= {"energy_source": energy.source, "energy_covers": energy.covers}
                for name, phase in energy.phases.items():
                    figures = phase.model_dump(exclude={"seconds", "repeats", "updates"})
                    row |= {f"{name}_{key}": v for key, v in figures.items() if v is not None}
        rows.append({key: csv_cell(value) for key, value in row.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
