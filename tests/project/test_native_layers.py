"""Holds the parts of the native core to their order and to their folders' lists of exports.

Cython pastes every part into one namespace, so the compiler checks neither.
"""

import functools
import re
import shutil
from typing import NamedTuple

import pytest
from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.TreeFragment import parse_from_strings
from helpers import ROOT

SRC = ROOT / "src"
SYSTEM_CALLS = re.compile(
    r"\bposix\.|\bpthread_|\bPyEval_|\berrno\b|<(unistd|fcntl|poll|pthread|sys/\w+)\.h>"
)


class Names(NamedTuple):
    """The module-level names that a part defines, and those that it takes from elsewhere.

    `defined` maps each name to the one that exports it. That is the name itself, except that a
    member of a named enum is exported with its enum.
    """

    defined: dict[str, str]
    used: set[str]


def children(node):
    for attribute in node.child_attrs or ():
        child = getattr(node, attribute, None)
        yield from filter(None, child if isinstance(child, list) else [child])


def declared_name(declarator):
    while not isinstance(declarator, Nodes.CNameDeclaratorNode):
        declarator = declarator.base
    return declarator.name


def assigned_names(target):
    if isinstance(target, ExprNodes.NameNode):
        yield target.name
    elif isinstance(target, ExprNodes.SequenceNode):
        for item in target.args:
            yield from assigned_names(item)


def names_bound_by(node):
    """Yield the names that a statement or a parameter adds to its scope."""
    if isinstance(node, Nodes.CVarDefNode):
        yield from map(declared_name, node.declarators)
    elif isinstance(node, Nodes.CFuncDefNode | Nodes.CTypeDefNode):
        yield declared_name(node.declarator)
    elif isinstance(node, Nodes.CClassDefNode):
        yield node.class_name
    elif isinstance(node, Nodes.DefNode | Nodes.PyClassDefNode | Nodes.CStructOrUnionDefNode):
        yield node.name
    elif isinstance(node, Nodes.CascadedAssignmentNode):
        for target in node.lhs_list:
            yield from assigned_names(target)
    else:
        yield from assigned_names(getattr(node, "lhs", None) or getattr(node, "target", None))


def definitions(node):
    """Yield each module-level name with the name that exports it."""
    if isinstance(node, Nodes.CEnumDefNode):
        if node.name:
            yield node.name, node.name
        for member in node.items:
            yield member.name, node.name or member.name
    elif isinstance(node, Nodes.StatListNode | Nodes.CDefExternNode):
        for child in children(node):
            yield from definitions(child)
    else:
        for name in names_bound_by(node):
            yield name, name


def local_names(function):
    """Return a function's parameters and variables, which hide module-level names."""
    bound, declared_global = set(), set()
    waiting = list(children(function))
    while waiting:
        node = waiting.pop()
        waiting.extend(children(node))
        if isinstance(node, Nodes.CArgDeclNode):  # one without a type is parsed as a bare type
            bound.add(declared_name(node.declarator) or node.base_type.name)
        elif isinstance(node, Nodes.GlobalNode):
            declared_global.update(node.names)
        else:
            bound.update(names_bound_by(node))
    return bound - declared_global


def mentions(node):
    """Return the module-level names that a node mentions, as values or as types."""
    found = set()
    if isinstance(node, ExprNodes.NameNode | Nodes.CSimpleBaseTypeNode):
        found.add(node.name)
    inner = list(children(node))
    # Cython does not count these among a node's children.
    for attribute in "base_type", "bases", "dimension", "base_type_node":
        if isinstance(getattr(node, attribute, None), Nodes.Node):
            inner.append(getattr(node, attribute))
    for child in set(inner):
        found |= mentions(child)
    if isinstance(node, Nodes.FuncDefNode):
        found -= local_names(node)
    return found


@functools.cache
def names_in(code):
    body = parse_from_strings("part", code).body
    defined = dict(definitions(body))
    return Names(defined, mentions(body) - defined.keys())


def exports_of(folder):
    """Return each exported name with the part that the list says defines it."""
    exports = {}
    for word in re.sub(r"#.*", "", (folder / "exports.txt").read_text()).split():
        if word.endswith(":"):
            part = f"{folder.name}/{word[:-1]}"
        else:
            exports[word] = part
    return exports


def folder_of(part):
    return part.rpartition("/")[0]


def violations(src):
    """Return a sentence for each breach of the rules by the tree at `src`."""
    core = (src / "_core.pyx").read_text()
    order = re.findall(r'^include "(.+)"', core, re.M)
    names = {part: names_in((src / part).read_text()) for part in order}
    names["_core.pyx"] = names_in(re.sub(r"(?m)^include .*", "", core))
    owners = {name: part for part in order for name in names[part].defined}
    exports = {}
    for folder in {folder_of(part) for part in order}:
        exports |= exports_of(src / folder)

    found = []
    for path in src.glob("*/*.pxi"):
        if str(path.relative_to(src)) not in order:
            found.append(f"{path.relative_to(src)} is not included")
    folders = [folder_of(part) for part in order]
    if folders != sorted(folders, key=folders.index):
        found.append("the parts of each folder must be included together")

    needed = set()
    for position, (part, own) in enumerate(names.items()):
        for name in sorted(own.used & owners.keys()):
            owner = owners[name]
            export = names[owner].defined[name]
            if order.index(owner) > position:
                found.append(f"{part} uses {name} of {owner}, which is included later")
            elif folder_of(owner) != folder_of(part):
                needed.add(export)
                if export not in exports:
                    found.append(f"{part} uses {name} of {owner}, which is not exported")
    for name, part in exports.items():
        if owners.get(name) != part:
            found.append(f"{name} is exported from {part}, which does not define it")
        elif name not in needed:
            found.append(f"{name} is exported from {part}, but no other folder uses it")
    return found


def test_the_parts_keep_to_their_order_and_their_exports():
    assert violations(SRC) == []


@pytest.fixture
def violations_after(tmp_path):
    """Check a copy of the core in which some text has been added to one file."""

    def check(path, text):
        src = shutil.copytree(SRC, tmp_path / "src")
        with open(src / path, "a") as file:
            file.write(f"\n{text}\n")
        return sorted(set(violations(src)) - set(violations(SRC)))

    return check


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("cdef int f(): return refill(NULL, 0)", "refill"),
        ("cdef int f(): return FIRST_READ", "FIRST_READ"),
        ("cdef int f(Cursor* c): pass", "Cursor"),
        ("cdef void* f(void* p): return <Cursor*>p", "Cursor"),
        ("cdef int f(): return sizeof(Cursor)", "Cursor"),
        ("cdef struct S:\n    Cursor c", "Cursor"),
        ("cdef struct S:\n    char text[MAX_KEY]", "MAX_KEY"),
        ("cdef char[MAX_KEY] text", "MAX_KEY"),
        ("cdef class C(ByteSource): pass", "ByteSource"),
        ("def f(): return f'{MAX_RECORD}'", "MAX_RECORD"),
        ("def f():\n    global MAX_RECORD\n    MAX_RECORD = 0", "MAX_RECORD"),
    ],
)
def test_a_use_of_a_later_part_is_refused(violations_after, code, name):
    """The later parts use buffer.pxi, so each of these would close a cycle."""
    [found] = violations_after("bytes/buffer.pxi", code)
    assert re.fullmatch(f"bytes/buffer.pxi uses {name} of .*, which is included later", found)


def test_locals_attributes_and_comments_are_no_uses(violations_after):
    code = "def f(peek, int seek):\n    tell = peek.refill(skip=seek)  # here\n    return tell"
    assert violations_after("bytes/buffer.pxi", code) == []


def test_a_use_of_another_folders_private_name_is_refused(violations_after):
    assert violations_after("records/fill.pxi", "cdef int f(): return refill(NULL, 0)") == [
        "records/fill.pxi uses refill of bytes/cursor.pxi, which is not exported"
    ]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("refill", "but no other folder uses it"), ("nothing", "which does not define it")],
)
def test_a_needless_export_is_refused(violations_after, name, complaint):
    assert violations_after("bytes/exports.txt", f"cursor.pxi: {name}") == [
        f"{name} is exported from bytes/cursor.pxi, {complaint}"
    ]


def test_a_part_that_is_left_out_is_refused(violations_after):
    assert violations_after("bytes/spare.pxi", "") == ["bytes/spare.pxi is not included"]


def test_only_the_platform_makes_system_calls():
    paths = [path for path in SRC.glob("*/*.*") if path.parent.name != "platform"]
    assert [path.name for path in paths if SYSTEM_CALLS.search(path.read_text())] == []
