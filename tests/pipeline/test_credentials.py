"""No credential reaches anything that onnxfit prints, saves or returns."""

import json
import socket
import traceback
from pathlib import Path

import numpy as np
import pytest
from command import console, onnxfit
from mishaps import assert_refused, contents, weighted
from models import saved
from servers import PASSWORD, ftp_server

from onnxfit import OnnxfitError, analyze_onnx, build, credentials
from onnxfit.config import masking
from onnxfit.config.compose import Composer

SECRET = "Swordfish"
"""It is part of every credential here."""
SUMMARIES = ("--html=out/page.html", "--csv=out/table.csv", "--junit=out/junit.xml", "--markdown=out/summary.md")


def assert_no_secret(*shown, folders=("out", "cache")):
    files = {name: data for folder in folders for name, data in contents(folder).items()}
    for name, text in [*((text, text) for text in map(str, shown)), *files.items()]:
        assert SECRET.lower() not in f"{name} {text}".lower(), name


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("cache.remote", "ftp://me:pw@host:21/a", "ftp://***@host:21/a"),
        ("cache.remote", "ftp://me:p@s/s w,d@host/a", "ftp://***@host/a"),
        ("cache.remote", "https://token@host/a", "https://***@host/a"),
        ("cache.remote", "https://host/a?sv=1&sig=abc", "https://host/a?***"),
        ("cache.remote", "https://host/a#access_token=abc", "https://host/a#***"),
        ("cache.remote", "zip://a::sftp://me:pw@one/b::s3://id:key@two", "zip://a::sftp://***@one/b::s3://***@two"),
        ("executor.address", "me:pw@host:8786", "***@host:8786"),
        ("ep.options.endpoint", "https://me:pw@host", "https://***@host"),
        ("ep.options.load_config", '{"NPU": {"license_key": "abc"}}', "***"),
        ("ep.options.connection", "Account=me;AccountKey=abc", "***"),
        ("ep.options.header", "Bearer abc", "***"),
        ("ep.options", {"a": 1, "password": 1234}, {"a": 1, "password": "***"}),
        *(
            (f"ep.options.{name}", "abc", "***")
            for name in ("api_key", "authToken", "ENCRYPTION_KEY", "db.pass", "access_key_id", "client-secret")
        ),
    ],
)
def test_what_is_masked(key, value, shown):
    assert masking.masked(key, value) == shown


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("cache.remote", "s3://bucket/a@2"),
        ("cache.remote", "file:///C:/a@2"),
        ("model", "hf://datasets/owner/repo@revision/file.onnx"),
        ("model", "C:\\a@2\\m.onnx"),
        ("data.path", "key=2/samples.npz"),
        ("executor.address", "tcp://[::1]:8786"),
        ("shapes.token", 4),
        ("quantize.blocks.attention.key", "float"),
        ("ep.options.use_token", "1"),
        *((f"ep.options.{name}", "abc") for name in ("cache_key", "cacheKey", "key_file", "max_tokens", "bypass")),
    ],
)
def test_what_is_no_credential(key, value):
    assert masking.masked(key, value) == value


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("bad port 'Sword fish'", "bad port '***'"),
        ("no SWORD%20FISH here", "no *** here"),
        ("it began Sword f…", "it began ***…"),
        ("'ab' is not about absence", "'***' is not about absence"),
        ("cannot get 'https://other:one@host/a?b=c': 500", "cannot get 'https://***@host/a?***': 500"),
    ],
)
def test_a_message_may_quote_any_piece(text, shown):
    secrets = masking.secrets_in_words(["cache.remote=ftp://me:Sword fish/ab@host"])
    assert credentials.mask_text(text, secrets) == shown


def test_a_cause_is_masked_too():
    error = OnnxfitError(f"internal error: {PASSWORD}")
    error.__cause__ = KeyError(PASSWORD)
    credentials.mask_error(error, [PASSWORD])
    printed = "".join(traceback.format_exception(error))
    assert "KeyError: '***'" in printed and SECRET not in printed


def test_settings_keep_their_credentials_and_points_stay_apart():
    composer = Composer({"ep": {"options": {"url": "https://me:${x}@host"}}})
    words = [f"+x={SECRET}", f"cache.remote=ftp://me:a,{SECRET}@host", f"+ep.options.token={SECRET}1,{SECRET}2"]
    first, second = composer.points([composer.parse(word) for word in words], multirun=True)
    assert first.overrides == ("+x=***", "cache.remote=ftp://***@host", "+ep.options.token=***#1")
    assert second.swept == ("+ep.options.token=***#2",)
    assert second.config.cache.remote == f"ftp://me:a,{SECRET}@host"
    assert second.config.ep.options == {"url": f"https://me:{SECRET}@host", "token": f"{SECRET}2"}


def test_a_report_and_all_that_goes_with_it():
    model = saved("g (float[n,8] x) => (float[n,8] y) { y = Relu(x) }")
    with ftp_server() as url:
        words = ("analyze", model, "ep=qnn", f"cache.remote={url}", "cache.push=true", f"+ep.options.key={PASSWORD}")
        shown = console(*words, "-v", "--explain", "-o", "out/report.json", "--optim-config=out/optim.yaml", *SUMMARIES)
        assert_no_secret(shown, onnxfit(*words), console(*words, "--cfg", "job"), folders=("out", "cache", "ftp"))
    assert shown.status == 1 and "+ep.options.key=" in shown.stdout and contents("ftp")
    assert (
        "cache.remote=ftp://***@127.0.0.1" in json.loads(Path("out/report.json").read_text())["jobs"][0]["overrides"][1]
    )


def test_a_sweep_its_locks_and_its_best_config():
    words = ("build", weighted(), "ep=cpu", "--no-verify")
    swept = (*words, "--multirun", f"+ep.options.token={SECRET}1,{SECRET}2", "-o", "out")
    assert_no_secret(console(*swept, "--explain", *SUMMARIES), onnxfit(*swept))
    assert console("rebuild", "out/model.0.fit.onnx.lock.json", "-o", "again.onnx").status == 0
    assert_refused(console(*words, "-c", "out/sweep.best.yaml"), "ep.options.token=***: onnxfit saves no credentials")
    assert console(*words, "-c", "out/sweep.best.yaml", f"+ep.options.token={SECRET}1").status == 0


@pytest.mark.slow
def test_a_quantized_context_and_its_rebuild():
    np.savez("samples.npz", x=np.random.default_rng(0).random((8, 1, 32), np.float32))
    words = ("build", weighted(), "ep=qnn", "quantize=w8a16", "--data=samples.npz", "--context", "-o", "out/m.onnx")
    option = f"+ep.options.api_key={PASSWORD}"
    assert console(*words).status == 0
    shown, result = console(*words, option, "-v", "--explain", *SUMMARIES), onnxfit(*words, option)
    assert_no_secret(shown, result)
    assert result.job["quantization"]["provider_options"]["api_key"] == "***"
    assert "'api_key': '***'" in result.job["usage"]
    assert_refused(console("rebuild", "out/m.onnx.lock.json"), "give the real value")
    assert console("rebuild", "out/m.onnx.lock.json", option).status == 0


def test_a_note_that_quotes_the_server():
    with ftp_server(handle_auth_failed=lambda handler, message, password: handler.respond(f"530 {password}?")) as url:
        result = onnxfit("analyze", weighted(), "ep=cpu", f"cache.remote={url.replace('hunter2', 'wrong')}")
    assert "530 ***?" in result.job["notes"][0]


URL = f"ftp://me:{SECRET}@127.0.0.1:1/x"


@pytest.mark.parametrize(
    "words",
    [
        [f"cache.remote={URL}", "analyze"],
        ["--password", SECRET],
        ["analyze", URL],
        ["analyze", f"https://127.0.0.1/{'m' * 500}?token={SECRET}.onnx"],
        ["analyze", f"hf://me:{SECRET}@owner"],
        ["verify", "model.onnx", URL],
        ["rebuild", URL],
        ["cache", URL],
        *(
            ["build", "model.onnx", "ep=cpu", *more]
            for more in (
                ["--save-node", f"+ep.options.token={SECRET}"],
                ["--shape", URL],
                ["-c", URL],
                ["-o", URL],
                ["--html", URL],
                ["--data", URL],
                [f"cache.dir={URL}"],
                [f"cache.remot={URL}?a=({SECRET}"],
                [f"cache.push=ftp://me:{SECRET * 20}@127.0.0.1"],
                [f"cache.password=a({SECRET}"],
                [f"cache.remote=ftp://me:{SECRET}/a@127.0.0.1"],
                [f"cache.remote=nowhere://me:{SECRET}@127.0.0.1"],
                [f"cache.remote=me:{SECRET}@127.0.0.1/x", "cache.push=true"],
                [f"cache.remote={URL},{URL}"],
                [f"cache.remote=ftp://me:${{{SECRET}}}@127.0.0.1"],
                [f"executor={URL}"],
                [f"executor.address=tcp://me:{SECRET}@127.0.0.1:1"],
                [f"executor.address=127.0.0.1:1?token={SECRET}"],
                [f"+ep.options.token={SECRET},{SECRET * 20}"],
                [f"+ep.options={{token:{SECRET}"],
                [f"+ep.options.token=[{SECRET}]"],
            )
        ),
    ],
    ids=lambda words: " ".join(words)[-60:],
)
def test_an_error_about_the_command_line(words):
    weighted()
    result = onnxfit(*words, "-v")
    assert result.status == 2
    assert_no_secret(result, *Path().rglob("*"))


@pytest.mark.parametrize("is_included", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        f"ep:\n  options:\n    token: {SECRET}: more",
        f"ep:\n  options:\n    token: *{SECRET}",
        f"ep:\n  options:\n    token: !{SECRET}",
        f"ep:\n  options:\n    token: a${{{SECRET}}}",
        f"ep:\n  options:\n    token: a${{{SECRET}:b}}",
        f"ep:\n  options:\n    token: a${{b {SECRET}",
        f"ep:\n  options: token={SECRET}",
        f"cache:\n  remote: 'ftp://me:{SECRET * 9}@127.0.0.1",
        f"cache:\n  remote: ftp://me:{SECRET}/a@127.0.0.1",
        f"cache:\n  remote: [{URL}]",
        f"cache: {URL}",
        f"executor:\n  address: me:{SECRET}@127.0.0.1:1",
        f"executor: me:{SECRET}@127.0.0.1:1",
    ],
)
def test_an_error_about_a_config_file(text, is_included):
    Path("base.yaml").write_text(text)
    Path("main.yaml").write_text("defaults: [base, _self_]")
    result = onnxfit("analyze", weighted(), "-v", "-c", "main.yaml" if is_included else "base.yaml")
    assert result.status == 2
    assert_no_secret(result)


def test_the_api():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote = f"ftp://me:{SECRET}@127.0.0.1:{closed.getsockname()[1]}"
        config = {"ep": {"options": {"token": SECRET}}}
        report = build(weighted(), "out/m.onnx", ep="cpu", config=config, overrides=[f"cache.remote={remote}"])
    assert_no_secret(vars(report), report._repr_html_())
    for keywords in ({"model": URL}, {"config": URL}, {"data": URL}, {"overrides": [f"cache.token=a({SECRET}"]}):
        with pytest.raises(OnnxfitError) as raised:
            analyze_onnx(**{"model": "model.onnx", "ep": "cpu", **keywords})
        assert_no_secret(traceback.format_exception(raised.value))
