"""The benchmark's cases stay in step with the commands. Nothing is timed here."""

import re
import shlex

import benchmark
import pytest

from daskh2.cli import cli

CASES, RECIPES = benchmark.catalogue()


def test_every_command_has_a_case():
    assert {case.command.split()[0] for case in CASES} == set(cli.list_commands(None))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_is_a_call_that_the_manual_lists(case):
    words = shlex.split(re.sub(r"\{\w+\}", "2", case.command))
    assert f"daskh2.{words[0].replace('-', '_')}(**" in benchmark.as_python(words)
    assert f"| `{case.name}` |" in benchmark.MANUAL.read_text()
