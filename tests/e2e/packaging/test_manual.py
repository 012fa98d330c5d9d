"""The manual's links lead somewhere, and its contents name every page."""

import re

from support.processes import ROOT

CONTENTS = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them of headings. One that is repeated gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{count}" if (count := names[:index].count(name)) else name for index, name in enumerate(names)}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_contents_name_every_page():
    assert set(PAGES) - {file for file, _ in links(CONTENTS)} - {ROOT / "README.md", CONTENTS} == set()


def test_the_tests_that_recipes_name_exist():
    named = re.findall(r"`(tests/\S+)`", (ROOT / "docs/recipes.md").read_text())
    assert named and [path for path in named if not (ROOT / path).exists()] == []
