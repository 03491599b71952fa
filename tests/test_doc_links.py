"""Every relative link in the manual leads to a file and a heading, and every page can be found."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    """A page without its fenced code, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives the headings. A repeated one gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose(page).lower(), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    return {f"{slug}-{n}" if n else slug for slug in slugs for n in range(slugs.count(slug))}


def links(page):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert not broken_links(page)


def test_broken_links_are_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A `b`\n## A b\n```python\n# c\n```\n"
        "[1](#a-b) [2](a.md#a-b-1) [3](https://example.org) [4](#c) [5](#a-b-2) ![6](b.png)"
    )
    assert broken_links(page) == ["a.md#c", "a.md#a-b-2", "b.png#"]


def test_the_readme_links_to_every_page():
    assert not set(ROOT.glob("docs/*.md")) - {file for file, _ in links(ROOT / "README.md")}
