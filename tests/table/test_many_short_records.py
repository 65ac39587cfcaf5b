"""Short records and small archives are moved in bulk, which must not show."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ark_bytes, assert_same, read_until_error, write_table

import kaldiio_fast as kf


def mixed(count, prefix="k"):
    rng = np.random.default_rng(count)
    sizes = rng.choice([0, 3, 40, 40, 40, 9000], count)
    return {f"{prefix}{n}": rng.random(size, np.float32) for n, size in enumerate(sizes)}


@pytest.mark.parametrize("source", ["a.ark", "a.scp", "b.arkz", "ark:cat a.ark |"])
def test_a_copy_has_the_same_bytes_and_lines(cli, source):
    records = mixed(3000)
    write_table("a.ark", records, scp="a.scp")
    write_table("b.arkz", records)
    cli("convert", source, "c.ark", "--scp", "c.scp", "--verify")
    assert Path("c.ark").read_bytes() == Path("a.ark").read_bytes()
    assert Path("c.scp").read_text() == Path("a.scp").read_text().replace(" a.ark", " c.ark")


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--text"], {"text": True}), (["--compression-method", "3"], {"compression_method": 3})],
)
def test_a_copy_still_changes_what_it_is_told_to(cli, flags, options):
    records = {f"k{n}": np.full((5, 4), n, np.float32) for n in range(200)}
    write_table("a.ark", records)
    cli("convert", "a.ark", "b.ark", *flags)
    assert Path("b.ark").read_bytes() == ark_bytes(records, **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_small_archives_of_any_sort_come_in_order(threads):
    names = [f"{n}.{'arkz' if n % 7 == 3 else 'ark.gz' if n == 20 else 'ark'}" for n in range(60)]
    parts = [mixed(number % 5, f"p{number}-") for number in range(60)]
    for name, part in zip(names, parts, strict=True):
        write_table(name, part)
    Path(names[20]).rename("packed.ark")
    names[20] = "packed.ark"
    wanted = {key: value for part in parts for key, value in part.items()}
    assert_same(dict(kf.prefetch(names, threads=threads)), wanted)

    Path(names[44]).write_bytes(Path(names[44]).read_bytes()[:-1])
    good, error = read_until_error(kf.prefetch(names, threads=threads))
    assert (len(good), error.path, error.key) == (list(wanted).index("p44-3"), "44.ark", "p44-3")
    Path(names[41]).unlink()
    with pytest.raises(FileNotFoundError, match=r"41\.ark"):
        list(kf.prefetch(names, threads=threads))
