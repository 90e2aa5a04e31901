import numpy as np
import polars as pl
import pytest

from daskh2 import InputError, read_sumstats
from daskh2.io.regions import inside, looks_human, read_regions
from daskh2.io.summary.alleles import align, match_variants

SCHEMA = ["variant_id", "chromosome", "position", "effect_allele", "other_allele", "frequency"]


def variants(*rows):
    cells = [row.split() for row in rows]
    table = pl.DataFrame(cells, SCHEMA[: len(cells[0])], orient="row")
    return table.with_columns(pl.col("position").cast(int), pl.col("^frequency$").cast(float))


def pairs(match):
    return list(zip(match.rows, match.reference_rows, match.swapped))


@pytest.mark.parametrize(
    ("own", "reference", "swapped"),
    [
        ("A G", "A G", False),
        ("G A", "A G", True),
        ("T C", "A G", False),
        ("C T", "a g", True),
        ("AT A", "AT A", False),
        ("A AT", "at a", True),
        ("A C", "A G", None),
        ("I2 D", "AT A", None),
        ("TA T", "AT A", None),
        ("A T", "A T", None),
    ],
)
def test_alleles_are_oriented_or_counted(own, reference, swapped):
    match = match_variants(variants(f"rs1 1 5 {own}"), variants(f"rs1 1 5 {reference}"))
    assert pairs(match) == ([] if swapped is None else [(0, 0, swapped)])
    assert sum(match.dropped.values()) == (swapped is None)


def test_palindromic_variants_follow_the_policy():
    own = variants("a 1 1 A T .1", "b 1 2 A T .9", "c 1 3 C G .45")
    reference = variants("a 1 1 A T .12", "b 1 2 A T .12", "c 1 3 G C .55")
    kept = match_variants(own, reference, palindromic="keep")
    assert list(kept.swapped) == [False, False, True] and "frequencies" in kept.flags[0]
    resolved = match_variants(own, reference, palindromic="frequency")
    assert pairs(resolved) == [(0, 0, False), (1, 1, True)] and not resolved.flags


def test_positions_and_alleles_settle_what_ids_cannot():
    own = variants("d 1 9 A C", "d 1 9 A G", "d 2 7 A G", "old 23 3 C T", "e 1 1 A G", "e 1 1 A G")
    reference = variants("e 1 1 A G", "d 2 7 G A", "d 1 9 A G", "new X 3 C T")
    match = match_variants(own, reference)
    assert pairs(match) == [(4, 0, False), (2, 1, True), (1, 2, False), (3, 3, False)]
    assert sorted(count for count in match.dropped.values() if count) == [1, 1]


def test_positions_are_not_trusted_across_builds():
    own = variants("a 1 11 A G", "b 1 12 A G", "x 1 3 A G")
    reference = variants("a 1 1 A G", "b 1 2 A G", "c 1 3 A G")
    assert list(match_variants(own, reference).rows) == [0, 1]


def test_little_overlap_is_flagged_and_none_refused():
    reference = variants(*(f"rs{i} 1 {i} A G" for i in range(10)))
    few = variants(*(f"rs{i} 1 {i} A G" for i in range(8, 18)))
    assert match_variants(few, reference).flags == ["Only 2 of 10 variants are in the reference."]
    with pytest.raises(InputError, match=r"'rs10 at 1:10'.* 'rs0 at 1:0'"):
        match_variants(few[2:], reference)


def test_statistics_are_turned_to_the_reference(tmp_path):
    (tmp_path / "gwas").write_text(
        "#chrom\tpos\tref\talt\trsids\tbeta\tsebeta\taf_alt\n"
        "1\t105\tA\tG\trs7,rs2\t0.2\t0.1\t0.3\n1\t109\tC\tT\trs1\t0.3\t0.1\t0.4\n"
    )
    gwas = read_sumstats(tmp_path / "gwas", require_n=False)
    found = align(gwas, variants("rs0 1 1 A G", "rs1 1 2 T C", "rs2 1 3 A G")).variants
    assert found.select("row", "effect_allele").rows() == [(1, "T"), (2, "A")]
    numbers = found.select("z", "beta", "se", "frequency").to_numpy()
    np.testing.assert_allclose(numbers, [[3, 0.3, 0.1, 0.4], [-2, -0.2, 0.1, 0.7]])


def test_regions_from_files_spans_and_names(tmp_path):
    (tmp_path / "r.bed").write_text("track name=x\nchr1\t10\t20\tgene\nchr1\t12\t14\nchrX 0 5\n")
    regions = read_regions([tmp_path / "r.bed", "chr2:1,000-2,000", "MHC"])
    loci = {("1", 10): 0, ("1", 11): 1, ("1", 20): 1, ("1", 21): 0, ("chr2", 1000): 1, ("23", 5): 1}
    loci |= {("2", 2001): 0, ("6", 30_000_000): 1, ("7", 30_000_000): 0}
    assert list(inside(regions, *map(list, zip(*loci)))) == list(loci.values())


def test_long_range_ld_depends_on_the_build():
    found = [inside(read_regions("long-range-ld", b), ["1"], [47_900_000]) for b in ("hg19", "38")]
    assert found == [False, True]
    with pytest.raises(InputError, match="--build"):
        read_regions("long-range-ld")


@pytest.mark.parametrize("region", ["6:9-1", "hla", "6"])
def test_bad_regions_are_refused(region):
    with pytest.raises(InputError, match=region):
        read_regions(region)


@pytest.mark.parametrize(
    ("last", "human"),
    [
        (dict.fromkeys(range(1, 24), 10**6), True),
        ({6: 170_900_000}, True),
        (dict.fromkeys(range(1, 30), 10**8), False),
        (dict.fromkeys(range(1, 20), 10**8), False),
    ],
)
def test_human_data_are_recognised(last, human):
    assert looks_human(variants(*(f"v {name} {end}" for name, end in last.items()))) == human
