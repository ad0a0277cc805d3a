"""The manual is true: its commands run, its links lead somewhere, and its reference pages are those of the code."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import console
from models import CASES, EXAMPLE

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


MARKS = {"README": (), "walkthrough": pytest.mark.hub}
RUNNABLE = [
    pytest.param(page, id=page.name, marks=MARKS.get(page.stem, pytest.mark.slow))
    for page in PAGES
    if blocks(page, "(?:sh|python)")
]


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_commands_run(page):
    shutil.copytree(EXAMPLE.parent, "examples")
    Path("zoo").mkdir()
    for source, name in ((EXAMPLE, "model.onnx"), (EXAMPLE, "zoo"), (CASES / "gelu_exact.onnxtxt", "zoo")):
        shutil.copy(source, name)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("onnxfit "):
            words = shlex.split(line, comments=True)[1:]
            result = console(*words)
            assert result.stdout and not result.stderr, line
            assert result.status <= (words[0] == "analyze"), line
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.hub
def test_the_first_screen_of_the_readme_takes_a_real_model_to_the_npu():
    shutil.copytree(EXAMPLE.parent, "examples")
    readme = ROOT / "README.md"
    result = console(*shlex.split(blocks(readme, "console")[0].splitlines()[-1])[1:])
    assert result.status == 0 and "1 partition, no fallback" in result.stdout
    for shown in blocks(readme, "text")[0].splitlines():
        assert any(line.split()[:1] == shown.split()[:1] for line in result.stdout.splitlines()), shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (target := page.parent / path if path else page).exists(), path
        if heading:
            assert f"# {heading.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower()


@pytest.mark.slow
def test_the_wrong_results_are_as_listed():
    page = ROOT / "docs/wrong-results.md"
    models = {Path(f"{at}.txt"): text for at, text in enumerate(blocks(page, "text"))}
    for path, text in models.items():
        path.write_text(text)
    printed = subprocess.check_output([sys.executable, "-c", *blocks(page, "python"), *models], text=True)
    found = re.findall(r"^# CPU: (.*)\n# NPU: (.*)", printed, re.MULTILINE)
    for text, (on_cpu, on_npu) in zip(models.values(), found, strict=True):
        assert f"# CPU: {on_cpu}\n" in text and on_npu != on_cpu, text


def test_the_reference_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run `make docs`"
