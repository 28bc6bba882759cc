"""What a search leaves in its folder. An earlier winner stays until a new one takes its place."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from edgekit.bundle.folder import open_bundle
from edgekit.errors import InputError
from edgekit.files.text import read_json_object, read_text
from edgekit.files.writing import FileKind, check_writable, not_ours, write_text
from edgekit_agents.campaigns.store import REPORT, STORED, read_results
from edgekit_agents.reports.cells import cells_of
from edgekit_agents.reports.charts import colours_of
from edgekit_agents.reports.page import write_page
from edgekit_agents.tuning import summary
from edgekit_agents.tuning.search import Search
from edgekit_converters.storage.workspace import check_replaceable, workspace
from edgekit_zoo.files.folders import link_or_copy

BUNDLE, RECIPE, SUMMARY = "bundle", "recipe.yaml", "tune.json"

#: Users edit recipes, so a mark would not do: the whole text is compared.
_RECIPE = FileKind("the winner's recipe", (".yaml",), mark=None)


def write_outputs(folder: Path, search: Search) -> None:
    """Writes the winner, the summary and the report.

    The summary comes after the files that it describes, and nothing is written if one cannot.
    """
    described, earlier = summary.as_json(search), standing_winner(folder)
    if search.winner and search.winner.folder:
        _write_winner(folder, search.winner.folder, described["winner"], earlier)
    write_summary(folder, described | {"earlier_winner": None if search.winner else earlier})
    header, records = read_results(folder)
    cells = cells_of(records)
    page = summary.for_page(search, colours_of(cells))
    write_page(folder / REPORT, header, records, cells, None, page)


def write_summary(folder: Path, described: dict[str, Any]) -> None:
    write_text(folder / SUMMARY, json.dumps(described, indent=1), STORED)


def standing_winner(folder: Path) -> dict[str, Any] | None:
    """Returns the winner whose bundle and recipe were last written, as the summary describes it."""
    with suppress(InputError):
        stored = read_json_object(folder / SUMMARY)
        winner = stored.get("winner") or stored.get("earlier_winner")
        if isinstance(winner, dict) and isinstance(winner.get("recipe"), dict):
            return winner
    return None


def _write_winner(
    folder: Path, bundle: Path, winner: dict[str, Any], earlier: dict[str, Any] | None
) -> None:
    recipe, own_texts = folder / RECIPE, {_recipe_text(w) for w in (winner, earlier) if w}
    check_writable(recipe, _RECIPE)
    if recipe.exists() and read_text(recipe) not in own_texts:
        raise not_ours(recipe, _RECIPE)
    if _same_bundle(bundle, folder / BUNDLE):
        write_text(recipe, _recipe_text(winner), _RECIPE)
        return
    check_replaceable(folder / BUNDLE)
    before = read_text(recipe) if recipe.exists() else None
    with workspace(folder / BUNDLE) as work:
        shutil.copytree(bundle, work.bundle, copy_function=link_or_copy, dirs_exist_ok=True)
        try:
            write_text(recipe, _recipe_text(winner), _RECIPE)
            work.publish()
        except BaseException:  # The earlier bundle stays, and so must its recipe.
            if before is None:
                recipe.unlink(missing_ok=True)
            else:
                write_text(recipe, before, _RECIPE)
            raise


def _recipe_text(winner: dict[str, Any]) -> str:
    keys = yaml.safe_dump({"version": 1, **winner["recipe"]}, sort_keys=False, allow_unicode=True)
    return f"# For {json.dumps(winner.get('source'))}.\n{keys}"


def _same_bundle(one: Path, other: Path) -> bool:
    with suppress(InputError):
        return open_bundle(one).manifest == open_bundle(other).manifest
    return False
