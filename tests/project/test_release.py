"""Holds the package to what release 0.1.0 promised. See data/release-0.1.0/README.md."""

import json
import re

import numpy as np
import pytest
import release_probes as probes
from helpers import ROOT, command, need

import kaldiio_fast as kf

DATA = ROOT / "tests" / "data" / "release-0.1.0"
FILES = DATA / "files"
ORDERS, SIGNATURES, FLAGS = (
    json.loads((DATA / f"{name}.json").read_text()) for name in ("orders", "signatures", "flags")
)
OVER_BUDGET = ORDERS.pop("max_frames under the longest")
RESUMABLE = [name for name, case in ORDERS.items() if "partitions" not in case]


def loader_for(case, seed, epoch, rank, world_size, **changes):
    options = {"shuffle": seed is not None, "seed": seed or 0, **changes}
    loader = probes.make_loader(FILES, case, **options, rank=rank, world_size=world_size)
    loader.set_epoch(epoch)
    return loader


def summary(case, batches):
    """The release padded each batch to its crop, even beyond `max_frames`."""
    if {"crop", "max_frames"} <= case.get("options", {}).keys():
        for batch in batches:
            size, rows, _ = batch.data["feats"].shape
            assert size * rows <= case["options"]["max_frames"]
            for name in ("feats", "labels"):
                shape = batch.data[name].shape
                whole = np.zeros(
                    (size, case["options"]["crop"], *shape[2:]), batch.data[name].dtype
                )
                whole[:, :rows], batch.data[name] = batch.data[name], whole
    return probes.summary(batches)


def test_an_utterance_over_max_frames_is_refused():
    with pytest.raises(ValueError, match="max_length=25"):
        loader_for(OVER_BUDGET, *OVER_BUDGET["runs"][0][0])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ORDERS)
def test_orders_and_crops(name, threads):
    case = ORDERS[name]
    for run, wanted, *_ in case["runs"]:
        loader = loader_for(case, *run, threads=threads)
        assert summary(case, list(probes.one_pass(loader, case))) == wanted, run


@pytest.mark.parametrize("name", RESUMABLE)
def test_states_are_equal(name):
    for run, _, state in ORDERS[name]["runs"]:
        loader = loader_for(ORDERS[name], *run)
        batches = iter(loader)
        for _ in range(state["batches"]):
            next(batches)
        assert loader.state_dict() == state | {"world_size": run[3]}, run


@pytest.mark.parametrize("name", RESUMABLE)
def test_states_resume(name):
    case = ORDERS[name]
    for run, wanted, state in case["runs"]:
        before = list(loader_for(case, *run))[: state["batches"]]
        # The seed and the epoch must come from the state.
        resumed = loader_for(case, None if run[0] is None else 99, 50, *run[2:])
        resumed.load_state_dict(state)
        assert summary(case, [*before, *resumed]) == wanted, run


@pytest.mark.parametrize("name", RESUMABLE)
def test_states_resume_under_another_world_size(name):
    case = ORDERS[name]
    (seed, epoch, _, size), _, state = case["runs"][-1]
    ranks = [list(loader_for(case, seed, epoch, rank, size)) for rank in range(size)]
    left = [batch for batches in ranks for batch in batches[state["batches"] :]]
    resumed = loader_for(case, seed, 50, 0, 1)
    resumed.load_state_dict(state)

    def rows(batches):
        """Split batches are padded less, so utterances are told by their keys."""
        each = (
            b.keys if isinstance(b, kf.Batch) else map(bytes, next(iter(b.values())))
            for b in batches
        )
        return sorted(row for batch in each for row in batch)

    assert rows(resumed) == rows(left)


def breaks(old, new):
    """Return how the parameters `new` fail a caller of `old`, or None."""

    def parse(parameters):
        named = [one.partition("=") for one in parameters if one[0] not in "*/"]
        stars = [place for place, one in enumerate(parameters) if one[0] == "*"]
        leading = parameters[: min(stars, default=None)]
        positional = [one.partition("=")[0] for one in leading if one != "/"]
        catch_alls = {one.count("*") for one in parameters if re.match(r"\*+\w", one)}
        return {name: default for name, _, default in named}, positional, catch_alls

    (was, was_positional, had), (now, positional, has) = parse(old), parse(new)
    if [name for name in now if name in was] != list(was) or not had <= has:
        return "removed, renamed or reordered"
    if positional[: len(was_positional)] != was_positional:
        return "moved"
    if "/" in new and ("/" not in old or new.index("/") > old.index("/")):
        return "no longer a keyword"
    if any(default and now[name] != default for name, default in was.items()):
        return "another default"
    if any(not default for name, default in now.items() if name not in was):
        return "newly required"
    return None


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("a b=1 * c=2 **more", None),
        ("a=0 b=1 d=3 * e=4 c=2 **options", None),
        ("a * c=2 **more", "removed, renamed or reordered"),
        ("x b=1 * c=2 **more", "removed, renamed or reordered"),
        ("b=1 a=0 * c=2 **more", "removed, renamed or reordered"),
        ("a b=1 * c=2", "removed, renamed or reordered"),
        ("a d=3 b=1 * c=2 **more", "moved"),
        ("a * b=1 c=2 **more", "moved"),
        ("a / b=1 * c=2 **more", "no longer a keyword"),
        ("a b=2 * c=2 **more", "another default"),
        ("a b=1 * c **more", "another default"),
        ("a b=1 * c=2 d **more", "newly required"),
    ],
)
def test_what_counts_as_breaking_a_signature(new, reason):
    assert breaks(["a", "b=1", "*", "c=2", "**more"], new.split()) == reason


@pytest.mark.parametrize(
    "module",
    [
        pytest.param(name, id=name or "top", marks=[pytest.mark.outside] * ("integrations" in name))
        for name in sorted({name.partition(":")[0] for name in SIGNATURES})
    ],
)
def test_signatures(module):
    if module.startswith("integrations."):
        need(module.partition(".")[2])
    for name, fact in SIGNATURES.items():
        if name.startswith(f"{module}:"):
            found = probes.resolve(name)
            if "bases" in fact:
                assert set(fact["bases"]) <= set(probes.base_names(found)), name
            if "parameters" in fact:
                assert breaks(fact["parameters"], probes.parameters(found)) is None, name


def test_what_calls_return_keeps_its_members():
    closing = {"close", "__enter__", "__exit__"}
    with kf.prefetch(FILES / "few.ark") as records, kf.create("new.ark") as out:
        assert {*closing, "__iter__", "__next__"} <= set(dir(records))
        assert {*closing, "__setitem__"} <= set(dir(out))
    place = {"reason", "path", "key", "offset", "line"}
    with pytest.raises(kf.FormatError) as damaged:
        kf.open(FILES / "few.ark", kind="wave")[0]
    assert place <= set(dir(damaged.value))
    with pytest.raises(kf.CommandError) as failed:
        kf.load_mat("exit 3 |")
    assert {*place, "returncode"} <= set(dir(failed.value))


@pytest.mark.parametrize("subcommand", FLAGS, ids=lambda name: name or "top")
def test_flags(subcommand, cli):
    text, _ = command(*subcommand.split(), "--help", COLUMNS="2000", NO_COLOR="1")
    was, now = FLAGS[subcommand], probes.interface(text.decode())
    assert now["operands"] == was["operands"]
    for flag, takes in was["flags"].items():
        assert now["flags"].get(flag) in (takes, takes.removesuffix(", required")), flag
    added = now["flags"].keys() - was["flags"].keys()
    assert not [flag for flag in added if "required" in now["flags"][flag]]
    # Arguments are checked in order, so the help appears only after a choice that is accepted.
    for flag, choices in was["choices"].items():
        cli(subcommand, flag, "no-such-choice", "--help", status=2)
        for choice in choices:
            assert cli(subcommand, flag, choice, "--help")[0].startswith("usage:")
