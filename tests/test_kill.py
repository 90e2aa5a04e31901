"""A command that is stopped while it writes leaves the old output, the new one, or none that opens.

An audit hook sees every step that changes the output folder. What the folder holds before a step
is what SIGKILL would leave there, and an exception from the hook stands for Ctrl-C.
``KILL_ALL=1`` sends real signals to every command, which takes minutes.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import chdir
from itertools import product
from pathlib import Path

import click
import pytest
from tiny_study import JOBS, write_study

from daskh2.cli import cli

OUT = Path("out")
WRITERS = [job for job in JOBS if "out/x" in job]
NEEDING_OTHERS = ["x.bed", "x.grm.bin", "x.mgrm", "x.l2.ldscore.gz", "x.tagging", "x.ld", "x.zarr"]

# Libraries are imported once, and their threads start only in the children.
SIGNALLED_RUNS = """
import os, signal, sys
import daskh2.protocols.convert, daskh2.protocols.heritability.grm, daskh2.protocols.preparation.gwas, zarr
from daskh2.cli import main

def stop(event, arguments):
    if event == step and ".partial-" in str(arguments[0]) and "x" in str(arguments[0]):
        if not sent:
            sent.append(number)
            os.kill(os.getpid(), int(number))

signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    number, step, *sys.argv[1:] = line.split()
    if not (child := os.fork()):
        sent = []
        os.dup2(2, 1)
        sys.addaudithook(stop)
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""

watchers = []


def on_event(event, arguments):
    changes = event in ("os.rename", "os.remove", "os.rmdir") or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    )
    if watchers and changes and "out" in Path(str(arguments[0])).parts:
        watchers[0](event)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    sys.addaudithook(on_event)
    with chdir(tmp_path_factory.mktemp("study")), pytest.MonkeyPatch.context() as patch:
        patch.setattr("numcodecs.blosc.use_threads", False)  # which store blocks in any order
        write_study()
        yield


def run(job, watcher=lambda _: None):
    watchers.append(watcher)
    try:
        cli.main(job.split(), standalone_mode=False)
    finally:
        watchers.clear()


def visible():
    """The content of each output; a store's by its files."""
    return {
        entry.name: {
            path.relative_to(OUT): path.read_bytes()
            for path in [entry, *entry.rglob("*")]
            if path.is_file()
        }
        for entry in OUT.glob("[!.]*")
    }


def restore(outputs):
    shutil.rmtree(OUT, ignore_errors=True)
    for files in outputs.values():
        for path, data in files.items():
            (OUT / path).parent.mkdir(parents=True, exist_ok=True)
            (OUT / path).write_bytes(data)


def versions(job):
    """The outputs of a run, and earlier ones in which every file differs."""
    restore({})
    run(job)
    new = visible()
    return {name: {p: b"\n" + data for p, data in new[name].items()} for name in new}, new


def check(left, old, new):
    assert any(left.items() <= each.items() for each in (old, new)), "cut short, or old with new"
    assert left in (old, new) or not left.keys() & NEEDING_OTHERS, f"{[*left]} opens, and is a part"


def steps_of(job, old, new):
    """Check what a kill before each step would leave, and return the main thread's steps."""
    steps, states = [], []

    def look(event):
        states.append(visible())
        if threading.current_thread() is threading.main_thread():
            steps.append(event)

    restore(old)
    run(job, look)
    assert visible() == new
    for state in states:
        check(state, old, new)
    return steps


def interrupt(job, at):
    countdown = iter(range(at, -1, -1))

    def press(_):
        if threading.current_thread() is threading.main_thread() and next(countdown, 1) == 0:
            raise KeyboardInterrupt

    with pytest.raises(click.Abort):
        run(job, press)


@pytest.mark.parametrize("job", WRITERS)
def test_every_step_of_writing_is_safe_to_stop_at(study, job):
    old, new = versions(job)
    assert new
    steps_of(job, {}, new)
    steps = steps_of(job, old, new)
    renames = [at for at, event in enumerate(steps) if event == "os.rename"]
    for at in {max(renames[0] - 1, 0), renames[len(renames) // 2], renames[-1]}:
        restore(old)
        interrupt(job, at)
        assert visible() == old
        assert not [*OUT.glob(".partial-*"), *OUT.glob(".retired-*")]


def test_real_signals_leave_what_a_second_run_completes(study, tmp_path):
    jobs = ["convert g out/x.zarr --overwrite", "grm g --out out/x --overwrite"]
    jobs = WRITERS if os.environ.get("KILL_ALL") else jobs
    stops = [
        *product([signal.SIGKILL, signal.SIGTERM], ["open", "os.rename"]),
        (signal.SIGINT, "open"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen([sys.executable, "-c", SIGNALLED_RUNS], stderr=log, **pipes) as runner,
    ):
        for job in jobs:
            old, new = versions(job)
            for number, step in stops:
                restore(old)
                print(int(number), step, job, file=runner.stdin, flush=True)
                assert int(runner.stdout.readline()) == (-9 if number == signal.SIGKILL else 1)
                check(visible(), old, new)
                assert number == signal.SIGKILL or visible() == old
                run(job)
                assert visible() == new
    assert "Traceback" not in (tmp_path / "log").read_text()
