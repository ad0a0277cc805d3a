"""What the terminal offers: commands that work, and a list of files that says which is which."""

import html
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import console, spawn
from models import EXAMPLE, saved

DYNAMIC = "g (float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }"


def offered(printed):
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  onnxfit ")]


def test_a_suggestion_keeps_the_output():
    (words,) = offered(console("build", saved(DYNAMIC), "ep=qnn", "--no-verify", "-o", "my out.onnx").stdout)
    assert words[-3:] == ["+shapes.batch=1", "-o", "my out.onnx"]
    again = console(*words)
    assert again.status == 0 and offered(again.stdout) == [] and "Fully Supported" in again.stdout


def test_a_build_that_quantizes_is_not_told_to_quantize():
    words = ["--chip", "qcs6490", "quantize=w8a16", "--data", EXAMPLE.with_name("samples.npz"), "--no-verify"]
    printed = console("build", EXAMPLE, *words, "--no-estimate", "-v").stdout
    assert "quantize=" not in printed and "Quantize the model" not in printed


@pytest.mark.slow
def test_every_command_that_the_example_zoo_offers_works():
    shutil.copytree(EXAMPLE.parent, "examples")
    ran = [["analyze", "-c", "examples/zoo.yaml", "--html", "zoo.html"]]
    ran += [["analyze", f"examples/{name}", "ep=qnn"] for name in ("transformer.onnx", "detector.onnxtxt")]
    commands = [words for each in ran for words in offered(console(*each).stdout)]
    on_the_page = re.findall('<code class="fix">(onnxfit .*?)</code>', Path("zoo.html").read_text(encoding="utf-8"))
    commands += [shlex.split(html.unescape(each))[1:] for each in on_the_page]
    assert len(commands) >= 5
    for words in commands:
        result = console(*words)
        assert words not in [*ran, *offered(result.stdout)]
        assert not result.stderr and (result.status == 0 or words[0] == "analyze"), words


def test_each_written_file_is_named_for_what_it_is():
    words = ["build", saved(DYNAMIC), "ep=qnn", "+shapes.batch=1", "--context", "-o", "out.onnx", "--html", "p.html"]
    listed = console(*words).stdout.partition("Wrote ")[2].splitlines()[:5]
    assert [re.sub("[0-9a-f]{64}", "…", line).strip() for line in listed] == [
        "out.onnx  the model",
        "out_ctx.onnx  the context for x_elite",
        "….bin  the context's binary",
        "out.onnx.lock.json  the lock, to rebuild it",
        "p.html  the page",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such status")
@pytest.mark.parametrize("words", [[], ["--json"], ["--quiet"]])
def test_a_closed_pipe_is_status_141(words):
    process = spawn("analyze", saved(DYNAMIC), "ep=qnn", *words, stdin=subprocess.DEVNULL)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)
