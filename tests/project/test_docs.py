"""Runs the docs' examples, and holds the reference to the code."""

import inspect
import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, need, run_python

import kaldiio_fast as kf

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text())]
OUTSIDE = ("frameworks.md", "unedited-code.md")  # these import a framework


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.outside] * (page.name in OUTSIDE))
        for page in WITH_EXAMPLES
    ],
)
def test_examples(page, request):
    blocks = BLOCK.findall(page.read_text())
    folders = [Path(sys.executable).parent, Path.cwd(), os.environ["PATH"]]
    if any("feat-to-len" in code for _, code in blocks):
        request.getfixturevalue("kaldi")
        folders.append(os.environ.get("KALDI_BIN", ""))
    for framework in re.findall(r"integrations\.(\w+) import", page.read_text()):
        need(framework)
    Path("kaldiio-fast").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m kaldiio_fast "$@"\n')
    os.chmod("kaldiio-fast", 0o755)
    subprocess.run([sys.executable, ROOT / "examples" / "make_tables.py", "."], check=True)
    program = [
        code if language == "python" else f"subprocess.run(['sh', '-ec', {code!r}], check=True)"
        for language, code in blocks
    ]
    run_python("\n".join(["import subprocess", *program]), PATH=os.pathsep.join(map(str, folders)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_has_every_public_name_as_it_is():
    text = (ROOT / "docs" / "api.md").read_text()
    methods = [f"Table.{name}" for name in vars(kf.Table) if not name.startswith("_")]
    for name in {*kf.__all__, "open", *methods} - {"Table", "FormatError", "CommandError"}:
        found = inspect.signature(operator.attrgetter(name)(kf)).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in found if one.name != "self"]
        assert f"`{name}{inspect.Signature(bare)}`" in text


def test_the_demo():
    lines = run_python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r}, None, '__main__')"
    ).stdout
    assert re.search(rb"arkz, lossless +[\d,]+ +0\.7\d +0\.0000 .*GB/s", lines)
