"""One measurement: what runs, what it does, and under which conditions."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from edgekit._bundle.folder import open_bundle
from edgekit._bundle.manifest import MANIFEST_NAME
from edgekit._errors import InputError
from edgekit._files import sha256_of
from edgekit_agents.devices import Device, Settings, Word

Program = Literal["llama_bench", "benchmark_model"]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Subject(Strict):
    """A bundle, a server, or another runtime's benchmark program with its model."""

    kind: Literal["bundle", "endpoint"] | Program
    is_text: bool
    #: By their names on the device.
    files: dict[str, Path] = {}
    #: Its folder there.
    place: str = ""
    sha256: str
    runtimes: list[str] = []
    #: For a program: its path, the model's, and further arguments.
    #: For an endpoint: its URL, its model, and the variable that holds its key.
    command: list[str] = []
    size_bytes: int | None = None
    #: From the bundle's verification.
    kl: float | None = None
    top1_agreement: float | None = None


def _place(path: Path) -> str:
    """The same source goes to the same folder, so that only its changes are copied."""
    digest = hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]
    return f"models/{re.sub(r'[^A-Za-z0-9_-]', '_', path.resolve().name)[:40]}-{digest}"


def bundle_subject(folder: Path) -> Subject:
    bundle = open_bundle(folder)
    manifest = bundle.manifest
    return Subject(
        kind="bundle",
        is_text=manifest.task == "text",
        files={name: bundle.folder.absolute() / name for name in (MANIFEST_NAME, *manifest.files)},
        place=_place(bundle.folder),
        sha256=sha256_of(bundle.folder / MANIFEST_NAME),
        runtimes=sorted({part.runtime for part in manifest.parts}),
        size_bytes=bundle.size_bytes,
        kl=manifest.verification.kl,
        top1_agreement=manifest.verification.top1_agreement,
    )


def program_subject(kind: Program, command: list[str], files: Sequence[Path]) -> Subject:
    """``files`` begins with the program and its model. Without any, both are on the device."""
    for path in files:
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
    if len({path.name for path in files}) < len(files):
        raise InputError("Two of its files have the same name.")
    content = "\0".join([*command, *map(sha256_of, files)])
    return Subject(
        kind=kind,
        is_text=kind == "llama_bench",
        files={path.name: path.absolute() for path in files},
        place=_place(files[1]) if files else "",
        sha256=hashlib.sha256(content.encode()).hexdigest(),
        command=command,
        size_bytes=files[1].stat().st_size if files else None,
    )


class Workload(Strict):
    #: ``latency`` is ``fixed`` for models without tokens.
    kind: Annotated[Literal["fixed", "conversation", "latency", "sustained", "check"], Word]
    prompt_tokens: int = Field(default=512, ge=1)
    new_tokens: int = Field(default=128, ge=1)
    inferences: int = Field(default=40, ge=1, le=100_000)
    duration_s: float = Field(default=600, gt=0, le=86_400)
    warmup: int = Field(default=1, ge=0, le=10_000)
    #: Timed runs inside one trial.
    runs: int = Field(default=3, ge=1, le=10_000)
    in_order: bool = False
    allow_fallback: bool = False
    conversations: list[list[str]] = []

    def fits(self, subject: Subject) -> bool:
        if self.kind in ("fixed", "latency"):
            return subject.is_text == (self.kind == "fixed")
        if subject.kind == "endpoint":
            return self.kind == "conversation"
        return subject.kind == "bundle" and (subject.is_text or self.kind != "conversation")


class Conditions(Strict):
    energy: bool = False
    phase_s: float = Field(default=30, gt=0, le=3600)
    gauge_updates: int = Field(default=20, ge=2)
    sample_hz: float = Field(default=10, ge=0.1, le=100)
    #: The default is a little above what the device had at first.
    start_temp_c: float | None = None
    min_battery_pct: float = Field(default=20, ge=0, le=100)
    cooldown_s: float = Field(default=600, ge=0)
    timeout_s: float = Field(default=1800, ge=1, le=10**6)
    reconnect_s: float = Field(default=120, ge=0)


class Task(Strict):
    #: Names the run on the device, so that it can be found again.
    run_id: Annotated[str, Field(pattern=r"^[0-9a-z-]+$")]
    name: str
    subject: Subject
    workload: Workload
    settings: Settings
    conditions: Conditions


def obstacle(subject: Subject, device: Device) -> str | None:
    """Why the device cannot run it. This touches nothing."""
    if subject.kind != "bundle":
        return None if device.runs_programs else "it cannot run programs"
    if missing := set(subject.runtimes) - set(device.runtimes):
        return f"it has no runner for {min(missing)} bundles"
    return None
