"""The page of `--html`, as a real browser shows it."""

import csv
import json
import shlex
from pathlib import Path

import pytest
from browser import IN_VIEW, browse, needs_chromium, write
from command import console
from decoders import plain
from models import parse, saved

pytestmark = needs_chromium

FITS = "g (float[1,4,4] x) => (float[1,4,4] y) { [only] y = Relu(x) }"
# Det has no kernel on the NPU, and no rewrite.
FALLS_BACK = """
g (float[2,4,4] x) => (float[2] y) {
    [first] a = Relu(x)
    [determinant] b = Det(a)
    [last] y = Relu(b)
}"""
DYNAMIC = "g (float[batch,4] x) => (float[batch,4] y) { [only] y = Relu(x) }"
# The NPU refuses a boolean mask, and a rewrite does without one.
CURABLE = """
g (float[1,2,8,4] x, bool[1,1,8,8] mask) => (float[1,2,8,4] y) {
    a = Relu(x)
    [masked] b = Attention(a, a, a, mask)
    y = Relu(b)
}"""


@pytest.mark.slow
def test_each_model_of_a_decoder_has_its_lanes_and_its_checks():
    write("build", plain(), "ep=qnn", "decoder.cache_length=48", "decoder.prefill=8", "--no-on-device", "-o", "o.onnx")
    page = browse()
    assert page.texts("#view/option") == ["Before: prefill", "After: prefill", "Before: decode", "After: decode"]
    digests = [page.text(f"#pipes-{name}//code") for name in ("prefill", "decode")]
    assert len(set(digests)) == 2 and page.text("#verification-decode/h2") == "Verification: decode"


def test_an_analysis_leads_with_its_verdict_and_lists_the_worst_nodes_first():
    write("analyze", saved(FALLS_BACK), "ep=qnn", status=1)
    page = browse()
    assert page.text("h1") == "model.onnx runs only in part on qnn/npu"
    assert not page.all("#documented")
    assert [mark.get("title") for mark in page.all("#picture//a//i[@class='mark PARTIAL']")] == ["Det determinant"]
    assert "Det" in page.text("article/h3")
    assert page.column("nodes", 2) == ["determinant", "first", "last"]
    assert "check" in page.texts("#tasks//g[@class='ran']/text")


def test_the_reader_searches_filters_and_sorts():
    write("analyze", saved(FALLS_BACK), "ep=qnn", status=1)
    assert browse("level=SUPPORTED&sort-nodes=-node").column("nodes", 2) == ["last", "first"]
    typed = browse(then="q.value = 'RELU las'; q.dispatchEvent(new Event('input'))")
    assert (typed.column("nodes", 2), typed.text("#found")) == (["last"], "1 of 3")
    clicked = browse(then="nodes.querySelector('th button').click()")
    assert clicked.column("nodes", 2) == ["first", "determinant", "last"]
    (link,) = clicked.all("article//a")
    assert browse(link.get("href")[1:]).column("nodes", 2) == ["determinant"]


def test_a_build_shows_before_and_after():
    write("build", saved(CURABLE, opset=23), "ep=qnn")
    page = browse()
    assert page.text("h1") == "model.fit.onnx runs whole on qnn/npu"
    before, after = page.all("div[@class='lane']")
    assert before.findall(".//i[@class='mark PARTIAL']")
    assert {mark.get("class") for mark in after.iter("i")} == {"mark SUPPORTED"}
    assert page.texts("#rounds//tbody/tr/td[1]")[-1].endswith("kept")
    assert "attention" in page.text("#pipes")
    assert page.texts("#verification//dd")[0] == "match"
    assert set(page.column("nodes", 5)) == {"supported"}
    assert page.all("#tasks//g")
    assert browse("view=0&level=PARTIAL").column("nodes", 2) == ["masked"]


@pytest.mark.parametrize(
    ("model", "flags"),
    [(FITS, ["--no-verify"]), ("g (float[4] x) => (float[4] y) { a = Identity(x) y = com.microsoft.Absent(a) }", [])],
)
def test_unverified_is_not_shown_as_passed(model, flags):
    write("optimize", saved(model), *flags)
    page = browse()
    assert page.texts("#verification//dd")[0] == "unverified"
    assert "Unverified" in page.text("#verdict")
    assert "match" not in (page.text("#verdict") + page.text("#verification")).lower()


def test_a_build_whose_outputs_differ_claims_no_success():
    rule = {"name": "wrong", "source": "(x) => (y) { y = Relu(x) }", "target": "(x) => (y) { y = Neg(x) }"}
    Path("mine.json").write_text(json.dumps({"version": 1, "groups": [{"name": "mine", "rules": [rule]}]}))
    write("build", saved(FITS), "ep=qnn", "optim.rules=mine.json", status=1)
    page = browse()
    assert page.text("h1") == "onnxfit could not build model.onnx"
    assert page.texts("#verification//dd")[0] == "differ"
    assert "mine.json" in page.text("#verification")


def test_documented_verdicts_say_so():
    write("analyze", saved(FITS), "ep=coreml")
    page = browse()
    assert "should run whole" in page.text("h1")
    assert "coreml" in page.text("#documented")


def test_each_provider_has_its_lane_and_the_fix_is_shown():
    write("analyze", saved(DYNAMIC), "ep=all", status=1)
    page = browse()
    providers = page.texts("#providers/tbody/tr/td[1]/b")
    assert len(providers) > 5
    assert page.texts("#view/option") == providers
    assert len(page.all("div[@class='lane']")) == len(providers)
    assert "onnxfit build model.onnx ep=qnn +shapes.batch=1" in page.texts("code[@class='fix']")


def test_a_fallback_in_a_body_is_in_the_picture():
    model = """
    g (float[2,4,4] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { [inner] p = Det(x) },
                   else_branch = b () => (float[2] q) { q = Det(x) }>
    }"""
    write("analyze", saved(model), "ep=qnn", status=1)
    (card,) = [card for card in browse().all("#picture//a") if "outside" in card.get("class")]
    assert "inner" in browse(card.get("href")[1:]).column("nodes", 2)


def test_names_stay_text():
    name = '</script><!--<script><u id="made">\'{{7*7}}&amp;'
    model = parse(FALLS_BACK)
    model.graph.node[1].name = name + "\x1b"
    write("analyze", saved(model, "a&amp;b.onnx"), "ep=qnn", status=1)
    page = browse("q=made")
    assert not page.all("u")
    assert page.text("h1/em") == "a&amp;b.onnx"
    assert page.column("nodes", 2) == [name + r"\x1b"]
    assert name in page.text("article")


@pytest.mark.slow
def test_twenty_thousand_nodes_are_searched_but_not_drawn():
    chain = "\n".join(f"[n{n}] t{n + 1} = {'Sigmoid' if n % 2 else 'Tanh'}(t{n})" for n in range(19_999))
    model = f"g (float[2,4,4] t0) => (float[2] y) {{ {chain} [needle] y = Det(t19999) }}"
    write("analyze", saved(model), "ep=qnn", status=1)
    assert Path("page.html").stat().st_size < 2_000_000
    page = browse("q=sigmoid&sort-nodes=-node", then="more.click()")
    assert page.text("#found") == "9,999 of 20,000"
    assert page.column("nodes", 2) == [f"n{19_997 - 2 * n}" for n in range(400)]
    assert len(page.all("*")) < 10_000
    assert len(page.all("#picture//a//i[@class='mark PARTIAL']")) == 1


def test_levels():
    write("levels", saved("g (float[4] x) => (float[4] y) { a = Identity(x) y = Relu(a) }"))
    page = browse()
    assert page.texts("#levels//td[1]") == ["disable", "basic", "extended", "all"]
    assert page.texts("#levels//td[2]") == ["2", "1", "1", "1"]
    assert page.texts("#levels//td[4]")[1] == "Identity ×1"


def test_a_failure_is_the_verdict():
    Path("broken.onnx").write_bytes(b"\xff" * 9)
    write("build", "broken.onnx", "ep=qnn", status=2)
    page = browse()
    assert page.text("h1") == "onnxfit could not build broken.onnx"
    assert "not a readable ONNX model" in page.text("#verdict")


@pytest.fixture
def zoo():
    Path("zoo").mkdir()
    saved(FITS, "zoo/fits.onnx")
    saved(FALLS_BACK, "zoo/a&amp;b.onnx")
    Path("zoo/broken.onnx").write_bytes(b"\xff" * 9)
    return "zoo"


def test_a_zoo_has_a_matrix_and_its_causes(zoo):
    write("analyze", zoo, "ep=qnn", status=2)
    page = browse("sort-matrix=qnn/npu")
    assert page.text("h1") == "1 of 3 models runs whole on qnn/npu"
    assert page.column("matrix", 1) == ["fits", "a&amp;b", "broken"]
    assert "broken" in page.text("#failures")
    assert page.column("causes", 3) == ["1"]
    assert not page.all("#plot")


@pytest.mark.parametrize(("command", "table"), [("build", "ranking"), ("optimize", "ranking"), ("levels", "matrix")])
@pytest.mark.slow
def test_every_command_takes_a_zoo(zoo, command, table):
    write(command, zoo, "ep=qnn", status=2)
    page = browse()
    rows = page.all(f"#{table}/tbody/tr")
    assert [len(row) for row in rows] == [len(page.all(f"#{table}//th"))] * 3
    assert ["failed" in text for text in page.texts(f"#{table}/tbody/tr")].count(True) == 1


def test_a_sweep_is_ranked_and_sorts_by_number():
    chain = " ".join(f"c{n + 1} = Neg(c{n})" for n in range(10))
    model = f"g (float[1] x) => (float[1] y) <float[1] c0 = {{1}}> {{ {chain} y = Add(x, c10) }}"
    write("optimize", saved(model), "--multirun", "optim.constant_folding=false,true")
    page = browse("sort-ranking=-nodes")
    assert page.text("#verdict//code") == "onnxfit optimize model.onnx optim.constant_folding=true"
    assert (page.column("ranking", 1), page.column("ranking", 3)) == (["2", "1"], ["11", "1"])
    assert sorted(page.texts("#plot//g/text")) == ["constant_folding=false", "constant_folding=true"]
    assert page.text("#why-best") == "Of those that fit best, it has the fewest nodes."


@pytest.mark.slow
def test_a_sweep_gives_the_whole_command_the_files_and_a_graph_of_stages():
    Path("c.yaml").write_text("shapes: {batch: 2}\nverify: {enabled: false}\n")
    write("build", saved(DYNAMIC, "a b.onnx"), "ep=qnn", "-c", "c.yaml", "--multirun", "optim=default,max", "-o", "out")
    page = browse()
    best = shlex.split(page.text("#verdict//code"))
    assert best[-2] == "-o" and console(*best[1:-1], "best.onnx").status == 0
    rows = list(csv.DictReader(Path("out/sweep.csv").read_text().splitlines()))
    assert Path(rows[0]["file"]).read_bytes() == Path("best.onnx").read_bytes() and rows[1]["file"] != rows[0]["file"]
    stages = page.texts("#tasks//g/text[1]")
    assert sorted(stages) == sorted(page.column("stages", 1)) and stages.count("ort_graph") == 1
    assert "Not compared" in page.text("#verdict") and "0 of 2" not in page.text("#verdict")


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.slow
def test_a_cell_of_a_zoo_opens_its_causes_and_the_matrix_can_be_read(zoo, width):
    write("analyze", zoo, "ep=all", status=2)
    reader = f"""{IN_VIEW}
        const cell = matrix.querySelector('.PARTIAL[data-label="qnn/npu"]'), frame = matrix.parentElement;
        frame.scrollLeft = 9999;
        const label = cell.parentElement.cells[0].getBoundingClientRect().left - frame.getBoundingClientRect().left;
        const named = getComputedStyle(cell, '::before').content;
        cell.querySelector('a').click();
        return [label >= 0, frame.scrollWidth <= frame.clientWidth, named, inView(document.activeElement)];"""
    page = browse(then=reader, width=width)
    assert page.seen == ([True, True, '"qnn/npu"', True] if width < 700 else [True, False, "none", True])
    (shown,) = [each for each in page.all("section[@class='case']") if "hidden" not in each.attrib]
    assert "a&amp;b on qnn/npu" in " ".join("".join(shown.itertext()).split()) and "Det" in "".join(shown.itertext())


def test_a_fix_is_not_said_to_free_a_model_whose_other_causes_it_hides():
    Path("zoo").mkdir()
    saved(FALLS_BACK.replace("[2", "[n"), "zoo/a.onnx"), saved(FALLS_BACK, "zoo/b.onnx")
    write("analyze", "zoo", "ep=qnn", status=1)
    page = browse()
    assert dict(zip(page.column("causes", 1), page.column("causes", 3), strict=True)) == {
        "Det": "1",
        "Dynamic input dimensions": "–",
    }


@pytest.mark.slow
def test_a_build_says_what_changed_and_a_fix_can_be_copied_by_keyboard():
    write("build", saved(CURABLE, opset=23), "ep=qnn", "--no-verify")
    page = browse(then=f"{IN_VIEW} return inView(changed);")
    assert page.seen and "additive-attention-mask" in page.text("#changed")
    write("build", "model.onnx", "ep=qnn", "--no-verify", "--max-optim-iterations=0")
    reader = """const button = document.querySelector('.copy'); button.focus(); document.activeElement.click();
        return [button.tabIndex, String(getSelection()).trim()];"""
    place, whole = browse(then=reader).seen
    assert place == 0 and whole.startswith("onnxfit build model.onnx ep=qnn ")
    assert whole.endswith(" --enable-additive-attention-mask")


@pytest.mark.slow
def test_search_finds_what_is_on_the_screen_and_says_when_nothing_matches():
    write("analyze", saved(FALLS_BACK), "ep=qnn", status=1)
    found, missing = browse("q=on the CPU"), browse("q=absent")
    assert found.column("nodes", 2) == ["determinant"] and "hidden" in found.all("#none")[0].attrib
    assert "hidden" not in missing.all("#none")[0].attrib


@pytest.mark.slow
def test_a_link_keeps_the_readers_choices_and_back_returns_to_the_place():
    write("analyze", saved(FALLS_BACK), "ep=qnn", status=1)
    reader = f"""{IN_VIEW} const link = document.querySelector('article a');
        scrollTo(0, 40); link.click();
        const there = [location.hash, document.activeElement.id, scrollY > 40];
        await new Promise((done) => {{ addEventListener('popstate', done); history.back(); }});
        return [...there, scrollY, document.activeElement === link];"""
    address = "#sort-nodes=-node&theme=dark&cause=0&view=0"
    assert browse("sort-nodes=-node&theme=dark", reader).seen == [address, "node-list", True, 40, True]
    assert browse(address[1:], f"{IN_VIEW} return scrollY > 0 && inView(nodes);").seen is True
