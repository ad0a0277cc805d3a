"""What a reader comes to the page for, on a laptop and on a phone."""

import shlex
from pathlib import Path

import pytest
from browser import browse, needs_chromium, write
from command import console, onnxfit
from halves import data, scaled
from models import EXAMPLE, saved

pytestmark = [needs_chromium, pytest.mark.slow]
at_both_widths = pytest.mark.parametrize("width", [1280, 390])

SAMPLES = EXAMPLE.with_name("samples.npz")
FALLS_BACK = "g (float[2,4,4] x) => (float[2] y) { [first] a = Relu(x) [det] b = Det(a) [last] y = Relu(b) }"
# Whether an element lies whole on the first screen, and whole within the width of the page.
GEOMETRY = """
const box = (e) => e.getBoundingClientRect(), page = box(document.body), all = (s) => [...document.querySelectorAll(s)];
const fits = (e) => box(e).width > 0 && box(e).left >= page.left && box(e).right <= page.right;
const isFirst = (e) => fits(e) && box(e).bottom + scrollY <= innerHeight;
"""


@pytest.fixture(scope="module")
def quantized_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    words = ["ep=qnn", "quantize=w8a8", "verify.limit=0.001", "--data", SAMPLES, "--context", f"cache.dir={folder}/c"]
    assert console("build", EXAMPLE, *words, "-o", folder / "fit.onnx", "--html", folder / "page.html").status == 0
    return folder


@pytest.fixture
def quantized(quantized_folder):
    Path("page.html").write_bytes((quantized_folder / "page.html").read_bytes().replace(bytes(quantized_folder), b"."))


@at_both_widths
def test_the_first_screen_of_a_build_has_the_answer(quantized, width):
    page = browse(then=f"{GEOMETRY} return all('h1, #verdict .tile, #files li').every(isFirst);", width=width)
    assert page.seen and page.text("h1") == "fit.onnx runs whole on qnn/npu"
    *_, on_cpu, on_simulator, time, size = page.texts("#verdict/div[@class='tiles']/div")
    assert on_cpu.startswith("Cosine distance on the CPU") and on_simulator.endswith("limit 0.001")
    assert "ms →" in time and "kB →" in size and size.endswith("with a context for x_elite")
    assert page.texts("#files/li/span")[:3] == ["the model", "the context for x_elite", "the context's binary"]
    assert page.texts("#verification//dd")[0] == "within the limit" and "Match" not in page.text("#verdict")
    assert "its context is only for x_elite" in page.text("#pipes")


@at_both_widths
def test_the_first_screen_of_an_analysis_has_the_largest_cause_with_its_command(width):
    write("analyze", EXAMPLE, "ep=qnn", status=1)
    page = browse(then=f"{GEOMETRY} return isFirst(largest);", width=width)
    assert page.seen and page.text("#largest/b").startswith("Attention")
    assert page.text("#largest//code").endswith("ep=qnn --enable-additive-attention-mask")


@at_both_widths
def test_the_costliest_block_is_marked_and_is_the_same_block_in_the_picture(quantized, width):
    page = browse(then=f"{GEOMETRY} return all('#precisions, #quantization svg').every(fits);", width=width)
    blocks = page.column("precisions", 1)
    errors = [float(cell.get("data-value")) for cell in page.all("#precisions/tbody/tr/td[3]")]
    assert page.seen and errors == sorted(errors, reverse=True) and "100% is the limit" in page.text("#quantization/h2")
    assert page.texts("#precisions//tr[@class='marked PARTIAL']/td/b") == blocks[:1] == page.texts("#costliest/b")
    assert f"+quantize.blocks.{blocks[0]}=w8a16 -o ./fit.onnx" in page.text("#costliest//code")
    axes = page.all("#quantization//svg")[0].get("aria-label")
    assert axes == "error, % of the limit (log scale) against estimated time, ms"
    after = page.all("div[@class='lane']")[-1]
    assert {card.find("b").text for card in after.iter("a")} == set(blocks)


def test_a_float_block_of_the_table_has_no_quantized_weight_in_the_picture():
    words = ["ep=qnn", "quantize=w8a16", "+quantize.blocks.layer_0_part2=float", "--data", SAMPLES, "--no-verify"]
    job = onnxfit("build", EXAMPLE, *words, "--no-estimate", "--html", "page.html").job
    nodes = job["analysis"][0]["nodes"]
    op_types = {block["name"]: {nodes[at]["op_type"] for at in block["nodes"]} for block in job["partition"]["blocks"]}
    assert [name for name in op_types if "QuantizeLinear" not in op_types[name]] == ["layer_0_part2"]


@at_both_widths
def test_the_code_that_opens_it_is_whole_and_can_be_copied_without_a_clipboard(quantized, width):
    reader = """Object.defineProperty(navigator, 'clipboard', { value: undefined });
        const code = usage.querySelector('pre'), button = usage.querySelector('.copy');
        const wait = (ms) => new Promise((done) => setTimeout(done, ms));
        button.click(); await wait(10);
        const said = button.textContent; await wait(2500);
        return [code.scrollWidth <= code.clientWidth, said, button.textContent, String(getSelection())];"""
    is_whole, said, later, selected = browse(then=reader, width=width).seen
    assert (is_whole, said, later) == (True, "Selected", "Copy") and "offload_graph_io_quantization" in selected


@at_both_widths
def test_the_node_table_starts_at_its_top_and_shows_level_and_reason(width):
    write("analyze", EXAMPLE, "ep=qnn", status=1)
    reader = f"""{GEOMETRY} const frame = element('node-frame');
        frame.scrollTop = 300;
        const before = frame.scrollTop;
        document.querySelector('.card.PARTIAL').click();
        const [, , , , level, , reason] = nodes.tBodies[0].rows[0].cells;
        return [before, frame.scrollTop, level.textContent, fits(level), fits(reason)];"""
    assert browse(then=reader, width=width).seen == [300, 0, "on the CPU", True, True]


@at_both_widths
def test_an_empty_search_names_the_filter_that_hides_the_node(width):
    write("analyze", saved(FALLS_BACK), "ep=qnn", status=1)
    hidden = browse("q=first&level=PARTIAL", width=width).text("#none")
    assert hidden == "1 node is hidden by the filter for the level “on the CPU”."
    assert browse("q=first&cause=0", width=width).text("#none") == "1 node is hidden by the filter for “Det”."


@at_both_widths
def test_the_levels_page_names_the_highest_portable_one(width):
    write("levels", saved(scaled("a = MatMul(h, up) half = Constant<value_float=0.5>() y = Mul(a, half)", 1)))
    page = browse(then=f"{GEOMETRY} return isFirst(highest);", width=width)
    assert page.seen and page.text("#highest/b") == "basic"


@pytest.fixture
def zoo():
    Path("zoo").mkdir()
    saved(FALLS_BACK, "zoo/a & b.onnx")
    saved(FALLS_BACK, "zoo/second.onnx")
    return "zoo"


@at_both_widths
def test_a_cell_is_linked_by_name_says_its_source_and_leads_back(zoo, width):
    write("analyze", zoo, "ep=all", status=1)
    reader = """const cell = matrix.querySelector('[data-label="vitisai/npu"] a');
        cell.click();
        const shown = document.activeElement, address = new URLSearchParams(location.hash.slice(1)).get('case');
        const source = shown.querySelector('.source').textContent;
        shown.querySelector('.back').click();
        return [address, source.includes('not measured'), shown.hidden, document.activeElement === cell];"""
    assert browse(then=reader, width=width).seen == ["a & b on vitisai/npu", True, True, True]


def test_a_cell_says_that_it_shows_only_some_causes(zoo):
    names = (
        "Acos Acosh Asinh Atanh Cosh Sinh Tan Erf Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Ceil Floor Sin Cos Sign Round"
    )
    chain = " ".join(f"t{place + 1} = {name}(t{place})" for place, name in enumerate(names.split()))
    saved(f"g (float16[2,2,2,2,2,2] t0) => (float16[2,2,2,2,2,2] t22) {{ {chain} }}", "zoo/many.onnx")
    write("analyze", zoo, "ep=qnn", "--no-information", status=1)
    assert "These are the first 20 of 22 causes." in browse().text("section[@data-case='many on qnn/npu']")


@at_both_widths
def test_the_causes_of_a_zoo_can_be_read_and_link_to_their_models(zoo, width):
    write("analyze", zoo, "ep=all", status=1)
    reader = f"""{GEOMETRY} const frame = matrix.parentElement, first = causes.tBodies[0].rows[0].cells[0];
        return [frame.scrollHeight <= frame.clientHeight, box(first).height < 50, fits(first)];"""
    page = browse(then=reader, width=width)
    assert page.seen == [True, True, True]
    assert page.texts("#causes/tbody/tr[1]//a") == ["a & b", "second"]


@at_both_widths
def test_a_sweep_plots_the_tasks_figure_against_time_as_its_table_gives_them(width):
    words = ["build", saved(scaled("y = MatMul(h, up)", 1)), "ep=qnn", "--data", data(count=4), "--no-on-device"]
    write(*words, "--multirun", "quantize=none,w8a16,w8a8", "verify.min_snr_db=5")
    page = browse(then=f"{GEOMETRY} return fits(plot.querySelector('svg'));", width=width)
    upward, across = page.all("#plot//svg")[0].get("aria-label").split(" against ")
    assert page.seen and across == "estimated time, ms" and upward in page.texts("#ranking//th")
    points = {word for title in page.texts("#plot//g/title") for word in title.split() if "quantize=" in word}
    assert points == {"quantize=none", "quantize=w8a16", "quantize=w8a8"}
    assert page.all("#plot//polyline")[0].get("points") and page.text("#why-best").endswith("it is the fastest.")
    assert console(*shlex.split(page.text("#verdict//code"))[1:]).status == 0


@at_both_widths
def test_the_task_graph_shows_what_was_reused_and_no_edge_crosses_a_label(width):
    onnxfit("analyze", EXAMPLE, "ep=cpu")
    write("analyze", EXAMPLE, "ep=qnn", status=1)
    reader = f"""{GEOMETRY} const edges = Math.max(...all('.graph > path').map((edge) => box(edge).right));
        return all('.graph text').every((label) => box(label).left >= edges && fits(label));"""
    page = browse(then=reader, width=width)
    assert page.seen and "0 ran, 1 reused" in page.texts("#tasks//g[@class='cached']/text")
    assert "check" in page.texts("#tasks//g[@class='ran']/text")
