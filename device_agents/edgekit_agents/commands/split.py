from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import PATH, Command, device_option, keep_on_failure, print_json
from edgekit.cli.terminal import print_table, progress_bars, verification_rows
from edgekit.errors import InputError, VerificationError

if TYPE_CHECKING:
    from edgekit_converters.splitting.ranking import Way

_OF_RECIPE = (
    "quant",
    "calibration",
    "verify_data",
    "preprocess",
    "labels",
    "max_kl",
    "min_agreement",
)
_SHOWN = 10


@click.command(cls=Command)
@click.argument("source")
@click.option("-o", "--output", type=PATH, help="Folder for both bundles.  [default: NAME-split]")
@click.option("--calibration", required=True, type=PATH, help="Typical photos, without labels.")
@click.option(
    "--bandwidth",
    type=click.FloatRange(0.001, 1e6),
    default=10,
    show_default=True,
    help="The link's speed in Mbit/s.",
)
@click.option(
    "--delay",
    type=click.FloatRange(0, 1e5),
    default=20,
    show_default=True,
    help="Its round trip in ms, as ping shows it.",
)
@device_option
@click.option(
    "--server",
    default="local",
    show_default=True,
    help="Where to time the server part: a URL as for --device.",
)
@click.option("--threads", type=click.IntRange(1), help="CPU threads on the device.")
@click.option("--cut", help="Try only the cut before this layer.")
@click.option("--bits", type=int, help="Choose only among tensors of 8, 6, 4 or 2 bits.")
@click.option(
    "--bottleneck", is_flag=True, help="Also train a narrow encoder and decoder at a cut."
)
@click.option(
    "--channels", type=click.IntRange(1), help="The bottleneck's width.  [default: a 16th]"
)
@click.option(
    "--steps", type=click.IntRange(1), help="How long the bottleneck trains.  [default: 600]"
)
@click.option("--quant", help="How both parts are stored: w8a8, w8 or f32.  [default: w8a8]")
@click.option("--preprocess", help="How pictures go in: 'imagenet size=224', or a .json or .yaml.")
@click.option("--labels", help="Class names: a file, a folder of class folders, or a,b,c.")
@click.option("--verify-data", type=PATH, help="Other photos: half rank, and half are the gate's.")
@click.option("--max-kl", type=float, help="Pass only ways up to this KL divergence from float.")
@click.option("--min-agreement", type=float, help="Pass only ways that agree this often (0 to 1).")
@click.option("--recipe", type=PATH, help="A YAML file of convert's options.")
@click.option("--all", "shows_all", is_flag=True, help="List every way, and not only the best.")
@click.option("--plot", type=PATH, help="Draw bytes against agreement: a .png, .svg or .pdf file.")
def split(
    source: str, output: Path | None, plot: Path | None, as_json: bool, **options: Any
) -> None:
    """Cut a vision model into a device part and a server part.

    It times every cut at both ends, and ranks them for the link, beside running it all on the
    device and sending a JPEG. The fastest cut that passes the gate is written twice: `whole` has
    both parts, and `device` only the first.
    """
    from edgekit_agents.measuring.bench import bench
    from edgekit_converters.evaluation.plots import check_drawable
    from edgekit_converters.pipeline.conversion import short_name
    from edgekit_converters.recipe import read_recipe
    from edgekit_converters.splitting.plot import draw
    from edgekit_converters.splitting.ranking import Network
    from edgekit_converters.splitting.stages import (
        SplitOptions,
        SplitStages,
        check_output,
        write_bundles,
    )

    for key in (k for k in ("channels", "steps") if options[k] and not options["bottleneck"]):
        raise InputError(f"--{key} needs --bottleneck.")
    check_output(output := (output or Path(f"{short_name(source)}-split")).expanduser())
    if plot:
        check_drawable(plot)
    _check_ends(options["device"], options["server"])

    def latency_ms(bundle: Path, end: str) -> float:
        threads = options["threads"] if end == "device" else None
        return float(
            bench(bundle, device=options[end], threads=threads, repeats=3, inferences=8).latency_ms
        )

    recipe = read_recipe(options["recipe"], {key: options[key] for key in _OF_RECIPE})
    given = {
        k: options[k]
        for k in ("cut", "bits", "bottleneck", "channels", "steps")
        if options[k] is not None
    }
    network = Network(options["bandwidth"], options["delay"])
    stages = SplitStages(source, recipe, SplitOptions(network, latency_ms, **given))
    try:
        with progress_bars():
            made = write_bundles(stages, output)
    except VerificationError:
        keep_on_failure({"ways": [way.described() for way in stages.ways]})
        if not as_json:
            _print_ways(stages.ways, None, options["shows_all"])
        raise
    assert stages.chosen is not None
    if plot:
        draw(stages.ways, [cut.name for cut in stages.cuts], short_name(source), plot)
    result = {"whole": str(made.bundle), "device": str(output / "device")}
    if as_json:
        ranked = {"chosen": stages.chosen.described(), "ways": [w.described() for w in stages.ways]}
        print_json(result | ranked | {"verification": made.verification.model_dump(mode="json")})
        return
    _print_ways(stages.ways, stages.chosen, options["shows_all"])
    rows = [("Written", stages.chosen.name), *_advice(stages.ways, stages.chosen, options)]
    bundles = ((f"{name.title()} bundle", folder) for name, folder in result.items())
    print_table([*rows, *bundles, *verification_rows(made.verification)])


def _check_ends(*urls: str) -> None:
    from edgekit_agents.devices import DeviceSpec

    for url in urls:
        DeviceSpec.from_url(url)


def _print_ways(ways: "list[Way]", chosen: "Way | None", shows_all: bool) -> None:
    """By default it lists the fastest that pass, and the best of each kind."""
    shows_all = shows_all or len(ways) <= _SHOWN
    passing = [way for way in ways if way.passes]
    by_quality = sorted(ways, key=lambda way: way.figures["relative_error"] or 0)
    best = {way.kind: way for way in reversed([*passing, *by_quality])}.values()
    shown = [way for way in ways if shows_all or way in (*passing[:_SHOWN], *best, chosen)]
    rows = (
        (
            way.name,
            f"{way.sent_bytes / 1000:.1f}",
            "" if way.agreement is None else f"{way.agreement:.1%}",
            "passes" if way.passes else "fails",
            *(f"{ms:.1f}" for ms in (way.device_ms, way.link_ms, way.server_ms, way.total_ms)),
        )
        for way in shown
    )
    header = (
        f"{len(shown)} of {len(ways)} ways",
        "kB",
        "Agrees",
        "Bar",
        "Device",
        "Link",
        "Server",
        "Total ms",
    )
    print_table(rows, header)
    click.echo()


def _advice(ways: "list[Way]", chosen: "Way", options: dict[str, Any]) -> list[tuple[str, str]]:
    faster = [way for way in ways if way.passes and not way.cut and way.total_ms < chosen.total_ms]
    rows = [("Faster", f"{way.name}, which needs no split") for way in faster[:1]]
    if options["device"] == options["server"]:
        rows.append(("Timed", "both ends on one machine. Name yours with --device and --server."))
    return rows
