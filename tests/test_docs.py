"""The manual's examples run, its links lead somewhere, and its API reference is current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import pytest

from kiii_torch.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *flags = shlex.split(line, comments=True)
            assert program == "kiii"
            assert main(flags) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run python docs/make_api.py"
