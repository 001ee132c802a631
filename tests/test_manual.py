"""The code in the README, the manual and the notebooks runs, and their links lead somewhere."""

import dataclasses
import os
import re
import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest
from gpu import simulator

import irjit
from irjit import config
from irjit.runtime.cuda import device

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def code_of(page):
    """Its Python blocks as one program, with each line where it is on the page."""
    lines, is_code = [], False
    for line in page.read_text().splitlines():
        is_fence = line.startswith("```")
        lines.append(line if is_code and not is_fence else "")
        is_code = line == "```python" if is_fence else is_code
    return "\n".join(lines).rstrip()


def name_of(path):
    return path.name


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=name_of)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, request):
    program = tmp_path / f"{page.stem}_page.py"
    program.write_text(code_of(page))
    monkeypatch.chdir(tmp_path)
    if re.search("cuda|to_device", code_of(page)) and not irjit.cuda.is_available():
        simulator.install(monkeypatch)
        request.addfinalizer(device.get_device.cache_clear)
    with config.override(**dataclasses.asdict(config.current())):
        runpy.run_path(str(program), run_name="__main__")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def test_the_api_reference_has_every_public_name():
    listed = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs/api.md").read_text()))
    assert set(irjit.__all__) <= listed


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name_of)
def test_a_notebook_runs(path, tmp_path):
    client = nbclient.NotebookClient(nbformat.read(path, 4), timeout=300, kernel_name="python3")
    notebook = client.execute(cwd=path.parent, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    assert any(cell.get("outputs") for cell in notebook.cells)
