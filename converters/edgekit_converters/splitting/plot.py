"""Drawing what each way sends against what it loses."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from edgekit_converters.evaluation.plots import new_figure, save_figure
from edgekit_converters.splitting.ranking import Way

_MOST_NAMED, _LOWEST_AGREEMENT_PCT = 4, 70
_STYLES = {
    "cut": ("#75828f", "Plain cuts, 8 to 2 bits"),
    "bottleneck": ("#2f6690", "Bottleneck, 8 to 2 bits"),
    "jpeg": ("#b3541e", "JPEG, quality 95 to 25"),
}


def draw(ways: Sequence[Way], cuts: Sequence[str], title: str, path: Path) -> None:
    """Each line is one cut. ``cuts`` are in running order, and a few of them are named."""
    axes = (figure := new_figure()).subplots()
    has_agreement = all(way.agreement is not None for way in ways)
    lowest = _LOWEST_AGREEMENT_PCT if has_agreement else -1

    def height(way: Way) -> float:
        return 100 * ((way.agreement if has_agreement else way.figures["relative_error"]) or 0)

    def line_of(way: Way) -> tuple[str, str]:
        return way.kind, way.cut or ""

    order = {cut: place for place, cut in enumerate(cuts)}
    ordered = sorted(ways, key=lambda way: (*line_of(way), -(way.level or 0)))
    lines = [list(line) for _, line in groupby(ordered, line_of)]
    plain = sorted((x for x in lines if x[0].kind == "cut"), key=lambda x: order[str(x[0].cut)])
    named, labels = plain if len(plain) <= _MOST_NAMED else [plain[0], plain[-1]], {}
    for line in lines:
        first = line[0]
        if first.kind == "local":
            labels["All on the device"] = axes.axhline(height(first), color="black", ls=":", lw=1)
            continue
        (colour, label), is_plain = _STYLES[first.kind], first.kind == "cut"
        points = [way.sent_bytes / 1000 for way in line], list(map(height, line))
        style = {"lw": 0.8, "ms": 3, "zorder": 1} if is_plain else {"lw": 2, "ms": 5}
        [labels[label]] = axes.plot(*points, color=colour, marker="o", **style)
        if first.kind == "bottleneck" or line in named:
            # Lines crowd together at their best, so each is named at its other end.
            shown = [place for place in zip(*points, strict=True) if place[1] > lowest]
            words = {"textcoords": "offset points", "ha": "center", "parse_math": False}
            for place in shown[-1:]:
                axes.annotate(first.cut, place, (0, -13), fontsize=8, color=colour, **words)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.06, 0.1)
    if has_agreement:
        axes.set_ylim(max(axes.get_ylim()[0], lowest), 101)
    measure = "Agreement with float, %" if has_agreement else "Relative error, %"
    axes.set(xlabel="Sent for each picture, kB", ylabel=measure)
    axes.set_title(title, parse_math=False, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(labels.values(), labels, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path)
