"""Arm's Ethos-U beside a Linux host, as on NXP's i.MX 93."""

from pathlib import Path

from edgekit.bundle.manifest import Part
from edgekit.engines.engine import MissingProcessor, StandIn
from edgekit.engines.litert import LiteRtEngine, library, tensors_of

DEVICE = Path("/dev/ethosu0")


class EthosEngine(LiteRtEngine):
    processor = "npu"

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        delegates = [library().load_delegate("libethosu_delegate.so")]
        interpreter = library().Interpreter(
            str(folder / part.files[0]), experimental_delegates=delegates, num_threads=threads
        )
        super().__init__(interpreter, *tensors_of(interpreter, part))

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        before = StandIn("litert", "simulated", "the CPU, as the integer file that Vela was given")
        npu = part.settings.get("accelerator", "Ethos-U")
        return None if DEVICE.exists() else MissingProcessor(f"an {npu} NPU", before)
