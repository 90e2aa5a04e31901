"""The command line. Each module of ``commands`` holds the command of its name."""

import atexit
import gc
import os
import pkgutil
import signal
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from daskh2.cli import commands
from daskh2.cli.startup import OWN_PROCESS
from daskh2.errors import InputError

_SUBJECTS = {
    "Heritability from genotypes": "demo h2 grm reml he bivariate sem blup power",
    "Heritability from summary statistics": "ldsc sumher munge ldscore tagging",
    "Preparing a study": "convert qc pheno pca project gwas simulate",
    "Linkage disequilibrium": "ld-prune thin ldak-weights gcta-ldscore ld-matrix ld-store ld-blocks",
    "Polygenic scores": "prs bayesr score evaluate prs-power avengeme",
    "Loci and genes": "finemap cojo coloc pleiotropy local-h2 impute gene-test twas smr",
    "Several studies": "meta mr population-rg",
}
"""The order of ``--help``. A command that is not named here comes last."""


class _Text(click.types.StringParamType):
    """Text that a shell completes as a path, since prefixes, patterns and stores are all text."""

    def shell_complete(self, _ctx: Any, _param: Any, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        command = getattr(import_module(f"{commands.__name__}.{name}"), name)
        for parameter in command.params:
            if parameter.type is click.STRING:
                parameter.type = _Text()
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        names = self.list_commands(ctx)
        mistyped = args[0] not in names and not ctx.resilient_parsing
        if mistyped and (close := get_close_matches(args[0].lower(), names, 1)):
            ctx.fail(f"No such command '{args[0]}'. Did you mean '{close[0]}'?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        subjects = {subject: listed.split() for subject, listed in _SUBJECTS.items()}
        others = sorted(set(names).difference(*subjects.values()))
        for subject, listed in (subjects | {"Other commands": others}).items():
            rows = [
                (name.ljust(width), command.get_short_help_str(limit=200))
                for name in listed
                if (command := self.get_command(ctx, name))
            ]
            if rows:
                with formatter.section(subject):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)  # for the record of the run
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory; lower --memory. {error}") from error


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="For a command's options and examples: daskh2 COMMAND --help",
)
@click.version_option(package_name="daskh2")
def cli() -> None:
    """SNP heritability on Dask. Start with: daskh2 demo"""


def main() -> None:
    """Run one command and end the process."""
    # A batch system's SIGTERM unwinds like Ctrl-C, so that drafts of outputs are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(200_000)  # later imports would otherwise be scanned again and again
    try:
        cli(prog_name="daskh2", obj=OWN_PROCESS)
    except SystemExit as stop:
        # Outputs are closed by now. Unloading the libraries would add a fifth of a second.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(stop.code or 0))
    except BaseException as error:  # a panic in polars is no Exception
        if os.environ.get("DASKH2_TRACEBACK"):
            raise
        cause = str(error).strip().partition("\n")[0][:300]
        sys.exit(
            f"Error: daskh2 failed unexpectedly ({type(error).__name__}: {cause}). Check the inputs "
            "and options. If they are sound, run again with DASKH2_TRACEBACK=1 and report the output."
        )
