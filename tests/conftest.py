import logging
import os

import pytest
from click.testing import CliRunner

from daskh2.cli import cli

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have the cores
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def run():
    """Run a command in this process; it must succeed unless ``fails`` gives part of its error."""

    def run(*arguments, fails=None):
        result = CliRunner().invoke(cli, [str(word) for word in arguments], catch_exceptions=False)
        assert (result.exit_code != 0) == (fails is not None), result.output
        assert fails is None or fails in result.stderr, result.stderr
        return result

    return run


@pytest.fixture
def messages(caplog):
    """What daskh2 logs during the test, as ``messages.text``."""
    logger = logging.getLogger("daskh2")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
