import base64
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from html import unescape
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from reference import COHORT, DATA

import daskh2
from daskh2 import plot
from daskh2.io.relatedness.grm import read_gcta
from daskh2.protocols.summary.cell_types import CellType
from daskh2.provenance import Run
from daskh2.report.flags import meaning
from daskh2.report.sections import Section, Table
from daskh2.report.wording import heritability_methods
from daskh2.results import histogram

PHENO = DATA / "cohort.phen"
ODD = "<img src=x onerror=alert(1)> $\\frac{$ & 身高\x01"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    ds = daskh2.simulate(folder / "c", samples=1200, variants=20_000, families=10, traits=2, rg=0.8)
    checked = daskh2.qc(folder / "c", folder / "clean.zarr")
    store, pheno = folder / "clean.zarr", folder / "c.pheno"
    scans = daskh2.gwas(store, pheno, folder / "gwas", mpheno="all")
    methods = "greml-sc,greml-ldms-i,ldak-thin,threshold"
    fits = daskh2.h2(store, pheno, method=methods, sumstats=scans[0].file, pcs=2, profile="first")
    (folder / "coding.txt").write_text("\n".join(ds.variant_id.values[:900]))
    daskh2.ldscore(store, annot_list=folder / "coding.txt", out=folder / "parts")
    pair = daskh2.ldsc([scan.file for scan in scans], ld=folder / "parts", no_intercept=True)
    daskh2.write_report([checked, fits, pair, scans], folder / "all.html")
    return folder, checked, fits, pair, scans


def images(page):
    return [
        ElementTree.fromstring(base64.b64decode(data))
        for data in re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    ]


def methods_of(path):
    return unescape(re.search("<blockquote>(.*)</blockquote>", path.read_text("utf-8"))[1])


def test_page_has_every_section_once(study):
    page = (study[0] / "all.html").read_text("utf-8")
    assert re.findall("<h2>(.*)</h2>", page) == [
        *("Quality control", "Estimates", "Fit", "Partitions", "Samples", "Genetic correlation"),
        *("Association", "Flags", "Methods", "Inputs and versions"),
    ]
    drawn = " ".join(text for image in images(page) for text in image.itertext())
    for words in ("Heterozygosity", "PC2", "Relatedness", "Wald", "highest LD", "Enrichment"):
        assert words in drawn
    for fit in study[2]:
        assert f"{fit.h2:.3f} ({fit.ci_low:.3f}, {fit.ci_high:.3f})" in drawn
    assert "variants with MAF above 5%" in drawn
    assert methods_of(study[0] / "all.html").count("Quality control kept") == 1


def test_summary_methods_equal_their_own_commands(study):
    folder, _, fits, _, scans = study
    daskh2.ldscore(folder / "clean.zarr", out=folder / "own")
    daskh2.tagging(folder / "clean.zarr", out=folder / "own")
    expected = daskh2.ldsc(scans[0].file, ld=folder / "own")
    expected += daskh2.sumher(scans[0].file, tagging=folder / "own.tagging")
    assert [(it.method, it.trait, it.h2, it.se) for it in fits[-2:]] == [
        (it.method, "trait1", it.h2, it.se) for it in expected
    ]


def test_a_given_reference_is_used(study, run, tmp_path):
    folder, _, _, _, scans = study
    arguments = "--method", "ldsc", "--sumstats", scans[1].file, "--ld", folder / "parts"
    saved = "--json", tmp_path / "r.json", "--report", tmp_path / "r.html"
    run(
        "h2",
        folder / "clean.zarr",
        "--pheno",
        folder / "c.pheno",
        "--mpheno",
        2,
        *arguments,
        *saved,
    )
    (record,) = json.loads((tmp_path / "r.json").read_text())
    assert record["h2"] == daskh2.ldsc(scans[1].file, ld=folder / "parts")[0].h2
    assert record["trait"] == "trait2" and record["run"]["options"]["method"] == "ldsc"
    assert record["run"]["versions"]["numpy"] == np.__version__
    assert record["run"]["command_line"].startswith("daskh2 h2 ")
    assert "stratified LD score regression in 2 annotations" in methods_of(tmp_path / "r.html")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--method", "ldsc"], "ldsc needs --sumstats"),
        (["--ld", "scores"], "go with --sumstats"),
        (["--sumstats", "absent.gz"], "absent.gz does not exist"),
        (["--sumstats", "a", "--sumstats", "b"], "one file for each trait"),
        (["--report", PHENO], "does not end in .html"),
    ],
)
def test_refusals(run, arguments, error):
    run("h2", COHORT, "--pheno", PHENO, *arguments, fails=error)


def test_a_cleaned_store_carries_its_funnel_but_no_ids(study):
    _, checked, fits, *_ = study
    carried = json.loads(fits[0].context["qc"])
    assert carried == checked.summary() and carried["n_samples"] == checked.n_samples
    assert '"I1' not in fits[0].context["qc"]
    assert "context" not in fits.to_records()[0]


def test_every_plot_returns_a_figure(study):
    folder, checked, fits, pair, scans = study
    cells = [CellType(trait="t", name=it, coefficient=1, se=1, p_value=0.1) for it in "ab"]
    pca = daskh2.pca(folder / "c", pcs=3)
    given = {"manhattan": scans, "qq": scans[0].file, "scree": pca, "cell_types": cells}
    given |= {"correlations": pair, "enrichment": pair, "funnel": checked}
    for name in (name for name in vars(plot) if not name.startswith("_")):
        if getattr(plot, name).__module__.endswith("_plots"):
            assert isinstance(getattr(plot, name)(given.get(name, fits)), Figure), name
    with pytest.raises(daskh2.InputError, match="profile=True"):
        plot.profile(fits[1])


def test_plots_draw_the_numbers(study):
    fit = study[2][0]
    lines = {line.get_label(): line for line in plot.profile(fit).axes[0].lines}
    assert list(lines["profile"].get_xdata()) == [fit.ci_low, fit.ci_high]
    assert lines["Wald"].get_xdata() == pytest.approx(
        fit.h2 + np.array([-1.96, 1.96]) * fit.se, 1e-3
    )
    curve = next(iter(lines.values()))
    assert np.interp(fit.ci_high, *curve.get_data()) == pytest.approx(-1.92, abs=0.01)
    binned = study[2][1]
    heights = [bar.get_height() for bar in plot.bins(binned).axes[0].patches]
    assert heights == [part.h2 for part in binned.components]


def test_relatedness_counts_every_pair():
    (fit,) = daskh2.reml(DATA / "gcta/auto", PHENO, profile=True)
    square = read_gcta(DATA / "gcta/auto").square()
    counts, edges = fit.context["relatedness"]
    expected = np.histogram(square[np.tril_indices(len(square), -1)], edges)[0]
    assert counts.sum() == expected.sum() and abs(counts - expected).sum() < 1e-4 * counts.sum()
    assert plot.relatedness([fit]).axes[0].patches[0].get_data().values.sum() == counts.sum()


def test_methods_follow_the_options(study):
    folder, _, fits, *_ = study
    text = heritability_methods(fits)
    for words in (
        "greml-ldms-i (20 GRMs by MAF and each variant's LD score)",
        "ldak-thin (one GRM, variants thinned for LD, \N{GREEK SMALL LETTER ALPHA} = -0.25)",
        f"related by over {fits[0].details['grm_cutoff']:g}",
        f"For threshold, relatives were not removed ({fits[3].n:,} samples)",
        "adjusted for 2 principal components",
        "For greml-sc and ldak-thin, variances were kept non-negative",
        "95% intervals by profile likelihood",
        "the study's own genotypes within 1,000 kb, a free intercept",
    ):
        assert words in text
    status = np.arange(1200) % 2
    options = {"pcs": 0, "grm_cutoff": "none", "prevalence": 0.01, "maf": 0.05}
    text = heritability_methods(daskh2.h2(folder / "c", {"gout": status}, **options))
    for words in ("PCGC", "jackknife", "no covariates", "at least 0.05", "prevalence of 1%"):
        assert words in text
    for words in ("REML", "principal", "profile", "were removed"):
        assert words not in text
    assert "the intercept fixed at 1" in heritability_methods(study[3][:2])


def test_users_text_stays_text(study, tmp_path):
    fits = [replace(fit, trait=ODD, flags=[ODD]) for fit in study[2][:2]]
    Run.of("h2", {"pheno": ODD}).sign(fits)
    daskh2.write_report(fits, tmp_path / "odd.html", title=ODD)
    page = (tmp_path / "odd.html").read_text("utf-8")
    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert any("& 身高" in text for image in images(page) for text in image.itertext())
    assert plot.forest([replace(fit, method="$\\frac{$") for fit in fits])._repr_png_()


def test_addresses_lose_their_secrets():
    address = "https://me:secret@localhost/c.zarr?signature=secret"
    run = Run.of("h2", {"genotypes": address}, ["daskh2", "h2", address])
    assert run.command_line == "daskh2 h2 https://localhost/c.zarr" and "secret" not in repr(run)


def test_unusable_and_many_results(tmp_path):
    failed = daskh2.Heritability(
        method="greml", trait="t", n=9, h2=0.77, flags=["Not analysed: x."]
    )
    daskh2.write_report([replace(failed, trait=f"t{k}") for k in range(500)], tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "No fit is usable" in page and "first 200 of 500" in page and "<blockquote>" not in page
    assert "0.77" not in "".join(images(page)[0].itertext())
    assert meaning(failed.flags[0]) in page


def test_flags_of_fits_have_a_meaning(study):
    noise = np.random.default_rng(1).standard_normal((1200, 8))
    noise[300:] = np.nan
    fits = daskh2.h2(study[0] / "c", noise, mpheno="all", method="greml-sc,greml-ms", pcs=0)
    flags = {flag for fit in [*fits, *study[2], *study[3]] for flag in fit.flags}
    assert len(flags) > 3 and not [flag for flag in flags if not meaning(flag)]


def test_other_estimators_are_not_called_reml():
    fit = daskh2.Heritability(method="bayesr", trait="t", n=9, converged=True)
    assert "posterior mean" in heritability_methods([fit])
    assert not heritability_methods([replace(fit, method="new")])


def test_a_trait_far_from_zero_has_a_histogram():
    assert histogram(1e15 + np.arange(100) / 8).counts.sum() == 100


@dataclass
class Visitor:
    shown_by: ClassVar[str] = f"{__name__}:visitor_sections"


def visitor_sections(records):
    yield Section("Visitors", [Table([{"count": len(records)}])], methods="They were counted.")


def test_a_record_brings_its_own_sections(tmp_path):
    daskh2.write_report([Visitor(), Visitor()], tmp_path / "r.html")
    assert methods_of(tmp_path / "r.html").startswith("They were counted.")


@pytest.mark.parametrize(
    ("command", "heading"),
    [
        (["pheno", PHENO], "Traits"),
        (["pca", COHORT, "--pcs", 2, "--out", "pcs"], "Principal components"),
        (["he", "--grm", DATA / "gcta/auto", "--pheno", PHENO], "Estimates"),
    ],
)
def test_other_commands(run, tmp_path, monkeypatch, command, heading):
    monkeypatch.chdir(tmp_path)
    run(*command, "--report", "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert f"<h2>{heading}</h2>" in page and images(page)


def test_matplotlib_waits_for_a_plot(tmp_path):
    arguments = ["pheno", str(PHENO), "--json", str(tmp_path / "r.json")]
    script = f"""
import sys
from daskh2.cli import cli
cli({arguments}, standalone_mode=False)
assert not {{"matplotlib", "jinja2"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_display_is_brief(study):
    _, checked, fits, pair, scans = study
    for shown in (checked, fits, fits[1], pair, pair[0], pair[2], scans, scans[0]):
        assert len(repr(shown)) < 2000
    assert pair._repr_html_().count("<table") == 2
    assert len(fits.components().query("method == 'greml-ldms-i'")) == 20


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser(study):
    api = pytest.importorskip("playwright.sync_api")
    flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    address, requests, errors = (study[0] / "all.html").as_uri(), [], []
    with api.sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address] and not errors
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("img").count() > 15 and not page.locator("script").count()
        for media, width in (("screen", 1280), ("print", 680), ("screen", 360)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.get_by_role("link", name="Methods").click()
        api.expect(page.locator("blockquote")).to_be_in_viewport()
        page.get_by_text("Every component").click()
        api.expect(page.get_by_text("maf0.1-0.2_ld2")).to_be_visible()
