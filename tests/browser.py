"""The page of `--html` in a real browser."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest
from command import console

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="Chromium is not on PATH")

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--enable-logging=stderr", "--dump-dom"),
    "--virtual-time-budget=5000",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
IN_VIEW = "const inView = (e) => { const r = e.getBoundingClientRect(); return r.top < innerHeight && r.bottom > 0 };"


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(html)
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "input", "br"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)

    def all(self, path):
        """An XPath, in which `#name` is short for the element with that id."""
        return self.root.findall(".//" + re.sub(r"^#([\w-]+)", r"*[@id='\1']", path))

    def texts(self, path):
        return [" ".join("".join(element.itertext()).split()) for element in self.all(path)]

    def text(self, path):
        (text,) = self.texts(path)
        return text

    @property
    def seen(self):
        return json.loads(self.all("body")[0].get("data-seen"))

    def column(self, table, number):
        return self.texts(f"#{table}/tbody/tr/td[{number}]")


def write(*words, status=0):
    result = console(*words, "--html", "page.html")
    assert result.status == status, result.stderr


def browse(fragment="", then="", width=1280):
    """`then` is a script that stands for the reader. What it returns is in `seen`."""
    copy = Path("browsed.html").resolve()
    steps = f"document.body.dataset.seen = JSON.stringify(await (async () => {{ {then} }})() ?? null)"
    narrowing = f"document.body.style.maxWidth = '{width}px';" if width < 500 else ""  # No window is narrower.
    reader = f"<script>addEventListener('load', async () => {{ {narrowing} {steps} }})</script>"
    copy.write_bytes(Path("page.html").read_bytes() + reader.encode())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            CHROMIUM,
            *FLAGS,
            f"--user-data-dir={profile}",
            f"--window-size={width},700",
            f"{copy.as_uri()}#{fragment}",
        ]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    # An error in a script is logged, and so is any request, which the page's own policy refuses.
    assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
    return Document(done.stdout)
