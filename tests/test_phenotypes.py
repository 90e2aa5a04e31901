import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskh2 import InputError
from daskh2.io.samples import Samples
from daskh2.io.traits.phenotypes import load_traits

IDS = ["007", "10E1", "c", "d", "e", "f", "g", "h"]
SAMPLES = Samples.of(IDS, list("AABBCCDD"), source="cohort")
VALUES = [1.5, -2.0, 3.25, 0.1, np.nan, 7.0, 2.0, 4.0]
NA = np.nan


@pytest.fixture
def file(tmp_path):
    """Write columns after the IDs, in reverse order and with a stranger."""

    def write(*columns, header="", ids=("{f}", "{i}"), separator=" ", name="table"):
        rows = [
            [each.format(f=family, i=individual) for each in ids] + [str(cell) for cell in cells]
            for (family, individual), *cells in zip(SAMPLES.pairs(), *columns)
        ]
        stranger = [each.format(f="Z", i="z") for each in ids] + rows[0][len(ids) :]
        rows = [header.split(), *rows[::-1], stranger]
        (tmp_path / name).write_text("".join(separator.join(row) + "\n" for row in rows if row))
        return tmp_path / name

    return write


def column(pheno, **options):
    return load_traits(SAMPLES, pheno, **options)[0].column


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"header": "FID IID height age"},
        {"header": "#IID height age", "ids": ["{i}"], "separator": "\t"},
        {"header": "person height age", "ids": ["{i}"], "separator": ","},
        {"header": "fam person height age"},
        {"header": "iid fid height age", "ids": ["{i}", "{f}"]},
        {"ids": ["{i}"]},
        {"ids": ["0", "{i}"]},
        {"ids": ["{i}", "{i}"]},
    ],
)
def test_layouts_give_the_same_trait(file, layout):
    np.testing.assert_array_equal(column(file(VALUES, range(8), **layout)), VALUES)


@pytest.mark.parametrize(
    "pheno",
    [
        VALUES,
        np.c_[VALUES, range(8)],
        np.ma.masked_equal(np.nan_to_num(VALUES, nan=99), 99),
        {"height": VALUES},
        dict(zip(IDS[::-1], VALUES[::-1])),
        dict(zip(SAMPLES.pairs(), VALUES)),
        pd.Series(VALUES),
        pd.Series(VALUES, IDS, dtype="Float64")[::-1],
        pd.Series(VALUES, pd.MultiIndex.from_tuples(SAMPLES.pairs()))[::-1],
        pd.DataFrame({"height": VALUES, "IID": IDS})[::-1],
        xr.DataArray(VALUES, dims="samples", coords={"sample_id": ("samples", IDS)})[::-1],
        xr.DataArray([VALUES], dims=("traits", "samples"), coords={"traits": ["height"]}),
        xr.Dataset({"sample_id": ("samples", IDS[::-1]), "height": ("samples", VALUES[::-1])}),
    ],
)
def test_objects_give_the_same_trait(pheno):
    np.testing.assert_array_equal(column(pheno), VALUES)


def test_arrays_lie_in_the_order_before_filters():
    (trait,) = load_traits(SAMPLES[2:], VALUES, unfiltered=SAMPLES)
    np.testing.assert_array_equal(trait.column, VALUES[2:])
    with pytest.raises(InputError, match="each of the 6 samples"):
        load_traits(SAMPLES[2:], VALUES)


def test_choosing_traits(file):
    pheno = file(VALUES, range(8), range(8), header="FID IID height 1 BMI")
    for mpheno, names in [(1, "height"), ("1", "1"), ("bmi,height", "BMI height"), ([3], "BMI")]:
        assert [each.name for each in load_traits(SAMPLES, pheno, mpheno=mpheno)] == names.split()
    assert len(load_traits(SAMPLES, pheno, mpheno="all")) == 3
    for mpheno in (0, 4, "weight"):
        with pytest.raises(InputError, match="'height', '1', 'BMI'"):
            load_traits(SAMPLES, pheno, mpheno=mpheno)


@pytest.mark.parametrize(
    "cells, kind",
    [
        ("1 0 0 1 NA -9 0 1", None),
        ("2 1 1 2 . -9.0 1 2", None),
        ("2 1 1 2 0 -9 1 2", "binary"),
        ("1 -1 -1 1 NA NA -1 1", "binary"),
        ("case control Control CASE NA -9 control case", None),
    ],
)
def test_binary_codings(file, messages, cells, kind):
    (trait,) = load_traits(SAMPLES, file(cells.split()), trait_type=kind)
    np.testing.assert_array_equal(trait.column, [1, 0, 0, 1, NA, NA, 0, 1])
    assert trait.binary and "3 cases and 3 controls" in messages.text


def test_zero_one_two_must_be_declared():
    score = [0, 1, 2, 0, 1, 2, 2, 1]
    with pytest.raises(InputError, match="--trait-type"):
        column(score)
    np.testing.assert_array_equal(column(score, trait_type="quantitative"), score)


def test_minus_nine_is_missing_counted_and_flagged_when_in_range():
    change = [-12, -9, 3, 4, -9, 0, 1, 8]
    (trait,) = load_traits(SAMPLES, change)
    assert list(trait.dropped.values()) == [["A 10E1", "C e"]] and "within" in trait.flags[0]
    np.testing.assert_array_equal(column(change, missing_code="none"), change)


def test_withdrawn_samples_are_counted():
    samples = Samples.of(["-1", *IDS[1:]], source="biobank")
    (trait,) = load_traits(samples, range(8))
    assert len(trait.rows) == 7 and list(trait.dropped.values()) == [["0 -1"]]


def test_factors_and_redundant_covariates(file):
    age = np.array([30, 41, 52, 38, 47, 60, 33, 45])
    qcovar = file(age, [5] * 8, 2 * age + 1, "mfmfmfmf", header="FID IID age k twice sex", name="q")
    covar = file([10, 2, 10, 2, 7, 2, 2, -9], "xyxyxyxy", name="c")
    (trait,) = load_traits(SAMPLES, VALUES, qcovar=qcovar, covar=covar)
    design = trait.design()
    assert trait.rows.tolist() == [0, 1, 2, 3, 5, 6]
    assert design.names == ["intercept", "age", "sex=m", "covar1=2"]
    assert design.dropped == ["k", "twice", "covar2=y"]
    np.testing.assert_array_equal(design.matrix[:, 3], [0, 1, 0, 1, 1, 1])


def test_many_levels_are_a_factor_and_fractions_a_measurement():
    samples, rng = Samples.of(range(300), source="cohort"), np.random.default_rng(0)
    covar = {"centre": np.arange(300) % 60, "pc": rng.normal(size=300)}
    (trait,) = load_traits(samples, rng.normal(size=300), covar=covar)
    assert trait.design().matrix.shape == (300, 61)


@pytest.mark.parametrize(
    "cells, options, message",
    [
        ("1 2 3 4 tall 6 7 8", {}, "line 4: 'tall'"),
        ("1 2 3 4 inf 6 7 8", {}, "line 4: trait1 is infinite"),
        ("3 3 3 3 NA 3 3 3", {}, "constant in the 7 samples"),
        ("1 2 3 4 5 6 7 8", {"qcovar": range(8)}, "explain it completely"),
        ("1 2 3 4 5 6 7 8", {"covar": range(8)}, "no residual degrees"),
        ("1 2 3 4 5 6 7 8", {"qcovar": np.eye(8)}, "too few residual"),
        ("1 2 3 4 5 6 7 8", {"qcovar": list("1234x678")}, "'x' in qcovar1"),
        ("1 2 3 4 5 6 7 8", {"trait_type": "binary"}, "not binary"),
    ],
)
def test_refusals(file, cells, options, message):
    with pytest.raises(InputError, match=message):
        column(file(cells.split()), **options)


def test_unmatched_and_repeated_ids_are_refused(file):
    with pytest.raises(InputError, match="No sample of"):
        column(file(VALUES, ids=["0", "{f}_{i}"]))
    with pytest.raises(InputError, match="line 2: sample 'D c' is also on line 1"):
        column(file(VALUES, ids=["{f}", "c"]))


def test_text_among_measurements_is_refused_however_common():
    samples = Samples.of(range(30), source="cohort")
    with pytest.raises(InputError, match=r"'<0\.5'"):
        load_traits(samples, np.arange(30.0), qcovar={"crp": ["<0.5"] * 20 + ["1", "2"] * 5})


def test_levels_that_differ_in_spelling_alone_are_pointed_out(messages):
    samples = Samples.of(range(30), source="cohort")
    load_traits(samples, np.arange(30.0), covar={"sex": ["Male", "male", "female"] * 10})
    assert "'Male' and 'male' are fitted as two levels" in messages.text


def test_the_trait_of_a_fam_file_is_its_sixth_column(file):
    fam = file(range(8), range(8), [1, 2] * 4, VALUES, name="cohort.fam")
    np.testing.assert_array_equal(column(fam), VALUES)
