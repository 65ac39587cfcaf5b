"""Holds the code to the order of layers that docs/architecture.md gives."""

import ast
import re

import pytest
from helpers import ROOT, SAMPLE, run_python

LAYERS = [
    *("errors", "flag", "importing", "_core", "storage", "values", "formats", "table", "stages"),
    *("loaders", "writing", "datadir", "compat", "integrations", "cli"),
]
PACKAGE = ROOT / "kaldiio_fast"
MODULES = sorted(PACKAGE.glob("*/*.py"))
FILE_SYSTEM = re.compile(
    r"(?<![\w.])(?<!def )open\(|\b(shutil|tempfile|fcntl|pathlib|glob\.glob|gzip\.open)\b"
    r"|\bos\.(?!path\.(basename|splitext|isabs)\b|environ|getpid|register_at_fork|fs\w+|PathLike|strerror)\w"
)


def each(paths):
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}/{path.name}"
    )


def code_of(path):
    """Without comments and strings."""
    return re.sub(r'(?s)""".*?"""|"[^"\n]*"|#[^\n]*', "", path.read_text())


@each(MODULES)
def test_a_module_imports_only_from_its_own_layer_and_those_above(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == 2:
            used = [node.module.partition(".")[0]] if node.module else [a.name for a in node.names]
            for layer in set(used) - {"__version__"}:
                assert LAYERS.index(layer) < LAYERS.index(path.parent.name), layer


@each(MODULES)
def test_a_module_uses_no_private_name_of_another(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if getattr(node.value, "id", None) == "self"}
    used = {node.attr for node in attributes} - own - {"_replace", "_asdict", "_fields"}
    used |= {a.name for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names}
    if path.parent.name in ("loaders", "integrations"):  # which subclass and drive `Loader`
        used -= set(re.findall(r"\b_\w+", code_of(PACKAGE / "loaders" / "loader.py")))
    assert not {name for name in used if re.match("_[^_]", name)} - {"_core"}


@each([path for path in MODULES if path.parent.name != "storage"])
def test_only_storage_touches_the_file_system(path):
    assert not FILE_SYSTEM.findall(code_of(path))


def test_local_files_load_nothing_of_object_storage():
    code = f"""
        import sys, kaldiio_fast as kf
        kf.load_scp, kf.create, list(kf.prefetch(kf.open({str(SAMPLE / "fbank.ark")!r})))
        print(*sys.modules)
    """
    assert not re.findall(
        r"storage\.(?:remote|client|aws|cache)\w*", run_python(code).stdout.decode()
    )
