"""What sampling costs, and how fast a long capture is read.

    python -m benchmarks.devices.sensors BUNDLE

The sampler is the agent's own. It reads plain files in the place of a Jetson's sysfs, so the time
that a real sensor's driver takes is not in the figure.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from statistics import median

import numpy as np

from benchmarks.harness.commands import EDGEKIT, measure
from benchmarks.harness.timing import Workload, interleaved
from edgekit.bundle.folder import open_bundle
from edgekit.llm.loading import open_decoder
from edgekit_agents.sensors import sampling

_ROUNDS = 300
_ROWS = 10 * 60 * 5000
_NAMES = [
    f"Main {s} {q}"
    for s in ("Avg", "Min", "Max")
    for q in ("Current (mA)", "Power (mW)", "Voltage (V)")
]


def capture(folder: Path) -> None:
    for mark in ".,":
        with (path := folder / "capture.csv").open("w") as file:
            print("Time (ms)", *_NAMES, sep=",", file=file)
            for row in range(_ROWS):
                numbers = f"{row / 5:.2f}" + f";{row % 900}.125;{row % 3000}.500;3.85" * 3
                print(numbers.replace(".", mark).replace(";", ","), file=file)
        run = measure(EDGEKIT, "telemetry", str(path))
        peer = measure(
            sys.executable, "-c", f"import csv; sum(1 for _ in csv.reader(open({str(path)!r})))"
        )
        print(
            f"{_ROWS:,} rows, decimal mark '{mark}': {run.seconds:.1f} s and "
            f"{run.peak_mb:.0f} MB, {run.seconds / peer.seconds:.1f} times csv.reader alone"
        )


def overhead(bundle: Path, folder: Path) -> None:
    files = {
        f"class/thermal/thermal_zone{n}/{name}": "45000"
        for n in range(10)
        for name in ("type", "temp")
    }
    for name in np.ravel([(f"in{n}_label", f"in{n}_input", f"curr{n}_input") for n in (1, 2, 3)]):
        files[f"bus/i2c/drivers/ina3221/1/hwmon/hwmon1/{name}"] = "5000"
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    loops = sampling.samplers(["ina3221", "thermal_zones"], 10).replace("/sys/", f"{folder}/")
    script = f"{sampling.FUNCTIONS}running() {{ [ -e go ]; }}\nrm -f .nap\n{loops}\necho; wait"
    decoder, workload = open_decoder(open_bundle(bundle).decoder), Workload(1, 24)

    (folder / "go").touch()
    command = [shutil.which("bash") or "sh", "-c", script]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True
    ) as sampler:
        assert sampler.stdout is not None
        sampler.stdout.readline()

        def rate(signal_number: int) -> float:
            os.killpg(sampler.pid, signal_number)
            return workload.tokens_per_s(decoder)

        try:
            # Many short rounds, as the machine's speed drifts by more than the effect.
            rates = interleaved({"with": SIGCONT, "without": SIGSTOP}, rate, _ROUNDS)
        finally:
            (folder / "go").unlink()
            os.killpg(sampler.pid, SIGCONT)
    logs = np.log(np.divide(rates["with"], rates["without"]))
    mean, margin = logs.mean(), 1.96 * logs.std(ddof=1) / np.sqrt(_ROUNDS)
    print(
        f"Decode, sampled at 10 Hz over unsampled: {np.exp(mean):.3f} (95% interval "
        f"{np.exp(mean - margin):.3f} to {np.exp(mean + margin):.3f}); "
        f"{median(rates['without']):.0f} tokens/s without"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        capture(Path(work))
        overhead(Path(sys.argv[1]), Path(work))
