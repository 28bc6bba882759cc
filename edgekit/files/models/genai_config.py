"""The configuration file by which ONNX Runtime GenAI finds a model."""

from pathlib import Path

from edgekit.errors import InputError
from edgekit.files.text import read_json_object

GENAI_CONFIG = "genai_config.json"

#: Others could load a library, or write files.
_HARMLESS_OPTIONS = {
    *("log_id", "log_severity_level", "provider_options", "graph_optimization_level"),
    *("intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern"),
    *("session.x64quantprecision", "optimization.disable_specified_optimizers"),
}


def genai_graph(folder: Path) -> Path:
    """Returns the graph that a GenAI folder runs. Its configuration is untrusted."""
    path = folder / GENAI_CONFIG
    model = read_json_object(path).get("model")
    decoder = model.get("decoder") if isinstance(model, dict) else None
    name = decoder.get("filename") if isinstance(decoder, dict) else None
    if not isinstance(name, str) or Path(name).name != name:
        raise InputError(f"{path} does not name a file beside it under model.decoder.filename.")
    assert isinstance(model, dict) and isinstance(decoder, dict)
    if "pipeline" in decoder or any(
        isinstance(model[key], dict) for key in model if key != "decoder"
    ):
        raise InputError(f"{path} joins several models. edgekit takes only a single decoder.")
    options = decoder.get("session_options")
    for key in sorted(options.keys() - _HARMLESS_OPTIONS) if isinstance(options, dict) else ():
        raise InputError(f"{path} sets the session option {key!r}, which is not safe. Remove it.")
    return folder / name
