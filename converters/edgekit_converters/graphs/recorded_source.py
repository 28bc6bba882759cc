"""Finding again the float model that a bundle was made from."""

import onnx_ir as ir

from edgekit._bundle.folder import Bundle
from edgekit._errors import InputError
from edgekit._vision.self_check import probe_error, probe_inputs
from edgekit._vision.tensor_model import TensorModel, fitted_inputs
from edgekit_converters.graphs.float_graph import stored_source
from edgekit_converters.graphs.workbench import Workbench
from edgekit_zoo.graphs.preprocessing import Stated
from edgekit_zoo.graphs.readers import open_graph_source
from edgekit_zoo.graphs.source import Wishes
from edgekit_zoo.provenance import check_same, spelled

_SAME_OUTPUT = 1e-3


def recorded_source(
    bundle: Bundle, model: TensorModel, given: str | None, bench: Workbench
) -> ir.Model:
    """A bundle is untrusted, so what only its manifest names is never downloaded."""
    manifest, origin = bundle.manifest, bundle.manifest.source
    if origin.kind == "module":
        raise InputError("It was a module. Export it to ONNX and convert that file instead.")
    ports = manifest.parts[0].inputs
    shapes = {port.name: [int(size) for size in port.shape] for port in ports}
    wishes = Wishes(
        origin.arch,
        origin.random_weights,
        Stated(**manifest.preprocess.model_dump()) if manifest.preprocess else Stated(),
        shapes if origin.architecture == "onnx" else {},
        offline=given is None,
        keep_types=any(port.dtype in ("float16", "float64") for port in ports),
    )
    source = open_graph_source(given or spelled(origin), wishes)
    check_same(source.origin, origin)
    stored = stored_source(source.export(), bench)
    assert manifest.probe is not None
    inputs = fitted_inputs(ports, probe_inputs(bundle.folder, manifest.probe, model))
    if probe_error(manifest.probe.expected, bench.open(stored)(inputs).values()) > _SAME_OUTPUT:
        raise InputError(
            f"{origin.name} no longer gives the outputs that the bundle recorded. "
            "Install the library versions that `edgekit inspect --json` lists under tools."
        )
    return stored
