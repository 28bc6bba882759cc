"""The manual's links lead somewhere, and its front page claims no more than there is."""

import re

import pytest

from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_says_which_languages_have_a_feature():
    """Each limit is stated for as long as the language's own list of names shows it."""
    readme = (ROOT / "README.md").read_text("utf-8")
    kotlin = (ROOT / "android_app/core/api/core.api").read_text("utf-8")
    header = (ROOT / "edgekit/native/include/edgekit.h").read_text("utf-8")
    assert ("only in Python and over HTTP" in readme) == ("JsonSchema" not in kotlin)
    assert ("runs language models only" in readme) == ("edgekit_embed" not in header)
