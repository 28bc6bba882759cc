"""Everything that loads Qualcomm's libraries, as a process that may crash on its own.

It takes a job file, and keeps a status file up to date for its parent.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir
from pydantic import BaseModel

from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Part
from edgekit._engines.onnxruntime import onnxruntime, session_options
from edgekit._engines.qnn import QnnGraph, use_qnn
from edgekit._errors import EdgekitError
from edgekit_converters.onnx.builder import IR_VERSION
from edgekit_converters.text.verification import execute_here

_LOG_WARNINGS = 2


class Work(BaseModel):
    status: Path
    #: Graphs to compile, each into the folder ``output`` under its own name.
    graphs: list[Path] = []
    settings: dict[str, str] = {}
    #: A model to emulate on ``windows``, with the logits going to ``output``.
    model: Runnable | None = None
    windows: list[list[int]] = []
    #: A part and its folder, to emulate on the arrays in ``samples``.
    part: tuple[Path, Part] | None = None
    samples: list[Path] = []
    output: Path


class Status(BaseModel):
    done: int = 0
    doing: str = "starting"
    error: str | None = None


def _session(graph: Path, settings: dict[str, str], output: Path) -> None:
    options = session_options(1)
    options.log_severity_level = _LOG_WARNINGS
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_embed_mode", "1")
    options.add_session_config_entry("ep.context_file_path", str(output))
    use_qnn(options, settings, emulate=True)
    onnxruntime.InferenceSession(str(graph), options, enable_fallback=False)


def compile_graph(graph: Path, settings: dict[str, str], output: Path) -> None:
    try:
        _session(graph, settings, output)
    except EdgekitError:
        raise
    except Exception as error:
        # The other two only tell the compiler the number formats.
        kinds = {node.op_type for node in ir.load(graph).graph}
        named = ", ".join(sorted(kinds - {"QuantizeLinear", "DequantizeLinear"}))
        named = f"one of {named}" if "," in named else named
        raise EdgekitError(f"The NPU rejected {named}: {error}") from error
    compiled = ir.load(output)
    if (kinds_left := [node.op_type for node in compiled.graph]) != ["EPContext"]:
        raise EdgekitError(f"It did not compile to one NPU graph, but to {', '.join(kinds_left)}.")
    compiled.ir_version = IR_VERSION  # The runtime stamps its own, which older ones refuse.
    ir.save(compiled, output)


def _do(work: Work, begin: Callable[[int, str], None]) -> None:
    for done, graph in enumerate(work.graphs):
        begin(done, f"compiling {graph.stem}")
        compile_graph(graph, work.settings, work.output / graph.name)
    QnnGraph.emulate = True
    if work.part:
        begin(0, "emulating the model")
        compute, ports = QnnGraph(*work.part, threads=1).compute, work.part[1].inputs
        for done, path in enumerate(work.samples):
            with np.load(path) as arrays:
                outputs = compute({p.name: a for p, a in zip(ports, arrays.values(), strict=True)})
            np.savez(work.output / f"outputs.{done}.npz", *outputs.values())
            begin(done + 1, "emulating the model")
    if work.model:
        begin(0, "emulating the model")
        windows = [np.array(window) for window in work.windows]
        for done, logits in enumerate(execute_here(work.model, windows, work.output)):
            np.save(work.output / f"logits.{done}.npy", logits)
            begin(done + 1, "emulating the model")


def main(job_file: str) -> int:
    work = Work.model_validate_json(Path(job_file).read_bytes())
    status = Status()

    def begin(done: int, doing: str) -> None:
        status.done, status.doing = done, doing
        fresh = work.status.with_suffix(".new")
        fresh.write_text(status.model_dump_json(), encoding="utf-8")
        fresh.replace(work.status)

    try:
        _do(work, begin)
    except EdgekitError as error:
        status.error = str(error)
        begin(status.done, status.doing)
        return 1
    return 0
