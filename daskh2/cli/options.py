"""Options that several commands share, and the frame in which every command runs."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from daskh2.cli.startup import OWN_PROCESS, import_command
from daskh2.io.atomic import check_distinct, check_writable
from daskh2.provenance import Run
from daskh2.report.text import print_result, write_json
from daskh2.runtime import resources

Decorator = Callable[[Callable[..., Any]], Any]

FILE = click.Path(dir_okay=False)
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, listed in this order."""

    def apply(function: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def comma_list(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    """The callback of an option that takes ``A,B,C``."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def is_prefix(option: click.Parameter | None) -> bool:
    """Whether an option gives the start of files' names, and not a file."""
    return option is not None and option.metavar == "PREFIX"


def command(function: Callable[..., Any]) -> click.Command:
    """Make a command of ``function``, which calls one public function and returns its result.

    Options left out are not passed on, so defaults stand only in the Python API. The result, if
    any, is printed and saved to ``--json``; a command that returns one also has ``--report``.
    """

    @wraps(function)
    def run(
        threads: int | None,
        memory: str | None,
        scheduler: str | None,
        json: str | None,
        report: str | None = None,
        **rest: Any,
    ) -> None:
        for output in filter(None, (json, report)):
            check_writable(output)
        outputs = {"--json": json, "--report": report, "--out": rest.get("out")}
        if takes_prefix:
            del outputs["--out"]
        check_distinct(outputs, (value for name, value in rest.items() if name != "out"))
        _check_json(json)
        if takes_prefix and (out := rest["out"] or "").endswith(("/", os.sep)):
            raise click.UsageError(f"--out starts the files' names, so add one, as in {out}result.")
        source = click.get_current_context().get_parameter_source
        given = {k: v for k, v in rest.items() if source(k) != click.core.ParameterSource.DEFAULT}
        if report and rest.get("profile") is False:  # the page draws the likelihood
            given["profile"] = "first" if "genotypes" in rest else True
        if click.get_current_context().obj is OWN_PROCESS:
            import_command(function.__name__, given, threads)
        with resources(threads=threads, memory=memory, scheduler=scheduler):
            result = function(**given)
        words = ["daskh2", *click.get_current_context().meta["arguments"]]
        call = Run.of(function.__name__, given, words)
        call.sign(result)
        if json:
            write_json(json, result, call)
        print_result(result)
        if report:
            from daskh2.report.page import write_report

            write_report(result, report)

    made = click.command(function.__name__.replace("_", "-"))(run)
    takes_prefix = any(each.name == "out" and is_prefix(each) for each in made.params)
    made.params += [
        click.Option(["--threads"], type=click.IntRange(1), help="Cores to use. [default: all]"),
        click.Option(["--memory"], metavar="SIZE", help="Such as 8GB. [default: all allowed]"),
        click.Option(["--scheduler"], metavar="ADDRESS", help="Run on this Dask cluster."),
        click.Option(["--json"], type=FILE, help="Save the full result as JSON."),
    ]
    if function.__annotations__.get("return") is not None:
        described = "Write a self-contained page of tables and plots."
        made.params.append(
            click.Option(
                ["--report"], type=FILE, metavar="FILE.html", callback=_html, help=described
            )
        )
    return made


def _check_json(json: str | None) -> None:
    """A prefix hides the names of its files, such as cohort.fam, from `check_distinct`."""
    if json and Path(json).is_file() and not json.startswith("/dev/"):
        with Path(json).open("rb") as earlier:
            if earlier.read(1) not in b"[{":
                raise click.UsageError(f"--json {json} exists and is not JSON; it is left alone.")


def _html(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    """The ending lets a browser open the page, and keeps a slip from replacing an input."""
    if path is not None and not path.lower().endswith((".html", ".htm")):
        raise click.BadParameter(f"'{path}' does not end in .html.")
    return path


sample_filters = together(
    click.option("--keep", type=FILE, help="Use only the samples listed (FID IID)."),
    click.option("--remove", type=FILE, help="Leave out the samples listed."),
)


def filters_with(chromosomes: str, maf: str = "", info: str = "") -> Decorator:
    """The filters on samples and variants, for a command with these defaults."""
    maf, info = (default and f" [default: {default}]" for default in (maf, info))
    return together(
        sample_filters,
        click.option("--extract", type=FILE, help="Use only the variants listed."),
        click.option("--exclude", type=FILE, help="Leave out the variants listed."),
        click.option("--chr", metavar="LIST", help=f"Such as 1-4,22. [default: {chromosomes}]"),
        click.option(
            "--maf", type=click.FloatRange(0, 0.5), help=f"Least minor allele frequency.{maf}"
        ),
        click.option(
            "--max-maf", type=click.FloatRange(0, 0.5), help="Greatest minor allele frequency."
        ),
        click.option(
            "--info", type=click.FloatRange(0, 1), help=f"Least imputation quality.{info}"
        ),
        click.option(
            "--sex-chr",
            metavar="LIST",
            help="Codes of X, Y, XY, MT, or none. [default: from the data]",
        ),
        click.option(
            "--allow-absent-chunks", is_flag=True, help="Open another program's sparse store."
        ),
    )


filters = filters_with(chromosomes="the autosomes")
