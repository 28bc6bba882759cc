"""Everything that loads Qualcomm's libraries. It runs in a contained process."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgekit.common.progress import track
from edgekit.engines.onnxruntime import session_options, strict_session
from edgekit.engines.qnn import QnnEngine, use_qnn
from edgekit.errors import EdgekitError
from edgekit_converters.models.onnx_format import IR_VERSION

_LOG_WARNINGS = 2


def _session(graph: Path, settings: dict[str, str], output: Path) -> None:
    options = session_options(1)
    options.log_severity_level = _LOG_WARNINGS
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_embed_mode", "1")
    options.add_session_config_entry("ep.context_file_path", str(output))
    use_qnn(options, settings, emulate=True)
    strict_session(graph, options)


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
        raise EdgekitError(f"in {graph.stem}, the NPU rejected {named}: {error}") from error
    compiled = ir.load(output)
    if (kinds_left := [node.op_type for node in compiled.graph]) != ["EPContext"]:
        raise EdgekitError(
            f"{graph.stem} did not compile to one NPU graph, but to {', '.join(kinds_left)}."
        )
    compiled.ir_version = IR_VERSION  # The runtime stamps its own, which older ones refuse.
    ir.save(compiled, output)


def compile_graphs(graphs: list[Path], settings: dict[str, str], folder: Path) -> None:
    """Compiles each graph into the folder, under its own name."""
    for graph in track(graphs, "Compiling for the NPU"):
        compile_graph(graph, settings, folder / graph.name)


def emulated(function: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    QnnEngine.emulate = True
    yield from function(*arguments)
