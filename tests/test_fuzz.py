"""Damaged files and absurd options give a result or a clear error, under caps on time and memory.

``FUZZ_ROUNDS=50`` damages each input 50 times, and ``FUZZ_SEED`` chooses other damage.
"""

import json
import os
import pickle
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import click
import numpy as np
import psutil
import pytest
from tiny_study import JOBS, READERS, write_formats, write_study

import daskh2
from daskh2 import InputError
from daskh2.cli import cli
from daskh2.io.samples import is_header
from daskh2.io.tables import read_table

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 1)), os.environ.get("FUZZ_SEED", "0")

NUMBERS = f"0 -1 1 2 0.5 1e-320 1e-30 1e9 1e30 1e200 -1e200 1e999 nan inf -inf {10**20}".split()
WORDS = ["", ".", "NA", "x", "²", "٣", '"', "#", ",", "^.*$", "1-0", "1,1", "0:0-0", "9" * 200]
BYTES = [b"\0", b"\xff", b"\r", b"\t", b" ", b'"', b"\n", b"\x0c", b"\xef\xbb\xbf", b"\xc2\xa0"]
FLOATS = [np.float32(value).tobytes() for value in (np.nan, np.inf, 3e38, -1e9, 0)]
VALUES = [None, 0, -1, 1, 7, 10**12, 0.5, "", "x", [], [0], {}, True]
NOT_VALUES = {"out", "json", "report", "scheduler", "threads"}
WORKLOADS = {"chains", "burn_in", "sweeps"}
"""A billion sweeps are slow, and rightly so."""


def damage_text(data, rng):
    """One change to a cell, a column, a line or the bytes."""
    separator = next((mark for mark in (b"\t", b",") if mark in data[-200:]), b" ")
    rows = [line.split(separator) for line in data.splitlines()]
    at, other = (rng.choice([0, 1, -1, rng.randrange(len(rows))]) % len(rows) for _ in range(2))
    row, place = rows[at], rng.randrange(len(data))
    column, second = rng.randrange(len(row)), rng.randrange(len(row))
    value = rng.choice(NUMBERS * 2 + WORDS).encode()
    match rng.randrange(20):
        case 0:
            return data[:place]
        case 1:
            return data[:place] + rng.choice(BYTES) + data[place + rng.randrange(2) :]
        case 2 | 3:
            del rows[rng.randrange(4) :]
        case 4:
            del rows[at]
        case 5:
            rows.insert(other, row)
        case 6:
            rows[at], rows[other] = rows[other], row
        case 7:
            row[column : column + 1] = [row[column]] * rng.choice([0, 2])
        case 8:
            row[column], row[second] = row[second], row[column]
        case 9:
            copies = rng.choice([0, 0, 2])
            for each in rows:
                each[column : column + 1] = each[column : column + 1] * copies
        case 10 | 11 | 12 | 13:
            for each in rows[rng.choice([0, 1, 1]) :]:
                each[column : column + 1] = [value[:30]]
        case _:
            row[column] = value
    return b"".join(separator.join(each) + b"\n" for each in rows)


def damage_binary(data, rng):
    place = rng.randrange(len(data)) // 4 * 4
    spoilt = data[:place] + rng.choice(FLOATS) + data[place + 4 :]
    return rng.choice([b"", data[:place], data * 2, bytes(len(data)), spoilt, spoilt, spoilt])


def damage_encoded(data, rng):
    """Change a few bytes, as often in the header as anywhere else, or else the length."""
    spoilt = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 20])):
        place = rng.randrange(min(len(data), rng.choice([32, 400, len(data), len(data)])))
        spoilt[place] = rng.choice(
            [0, 255, rng.randrange(256), data[place] ^ 1 << rng.randrange(8)]
        )
    return spoilt if rng.random() < 0.85 else damage_binary(data, rng)


def damage_json(data, rng):
    """Drop or replace one value, at any depth."""
    holder = whole = json.loads(data)
    if not whole or rng.random() < 0.1:
        return rng.choice([data[: len(data) // 2], b"", b"[]", b"{}", b"null"])
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.7):
            break
        holder = holder[key]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(VALUES)
    return json.dumps(whole).encode()


@contextmanager
def capped(seconds=20, size=3 << 30):
    def give_up(*_):
        pytest.fail(f"It has not ended after {seconds} s of work.")

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + size, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def run(words):
    """Run a command, and return its records."""
    shutil.rmtree("out", ignore_errors=True)
    cli.main([words[0], "--memory=1GB", "--json=out/json", *words[1:]], standalone_mode=False)
    for path in Path("out").glob("x*.bin"):
        assert np.isfinite(np.fromfile(path, "<f4")).all(), f"{path} is not finite"
    saved = json.loads(Path("out/json").read_text())
    return saved if isinstance(saved, list) else []


def blanks(records):
    names = ("h2", "se", "rg", "estimate", "z", "p_value", "power", "r2")
    return {name for record in records for name in names if record.get(name, 0) is None}


def is_offered(record):
    if "rg" in record and record.get("flags"):  # which say why there is none
        return False
    return record.get("converged", not (record.get("flags") or record.get("problem")))


def check(words, allowed):
    """A refusal must be one that was meant, not a failure that the command line has reworded."""
    try:
        with capped():
            assert blanks(filter(is_offered, run(words))) <= allowed, f"NaN passes: {words}"
    except click.ClickException as error:
        if not isinstance(error, click.UsageError) and type(error.__cause__) is not InputError:
            raise (error.__cause__ or error) from None
        assert words[0] != "convert" or not list(Path("out").glob("*")), "a part was written"


@contextmanager
def damaged_file(job, pattern, rng):
    path = rng.choice(sorted(Path().glob(pattern)))
    data, times = path.read_bytes(), path.stat()
    damage = damage_json if path.name[0] == "." else damage_text
    if path.suffix == ".bin" or path.name == "g.bed":
        damage = damage_binary
    elif path.suffix in (".pgen", ".bgen", ".bgi", ".gz") or path.name[0] == "0":
        damage = damage_encoded
    path.write_bytes(damage(data, rng))
    try:
        yield job.split()
    except BaseException as error:
        error.add_note(f"Damaged: {path}")
        raise
    finally:
        path.write_bytes(data)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def absurd_option(job, rng):
    command = cli.get_command(None, job.split()[0])
    option = rng.choice(
        [
            each
            for each in command.params
            if isinstance(each, click.Option)
            and not (each.is_flag or each.name in NOT_VALUES | WORKLOADS)
            and not isinstance(each.type, click.Path | click.Choice)
        ]
    )
    values = NUMBERS if re.match("float|integer", option.type.name) else NUMBERS + WORDS
    return [*job.split(), f"{option.opts[0]}={rng.choice(values)}"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("study")):
        write_study()
        write_formats()
        yield


@pytest.mark.parametrize("job", JOBS)
def test_damage_gives_a_result_or_a_clear_error(study, job):
    blank = blanks(run(job.split()))
    for number in range(ROUNDS):
        rng = random.Random(f"{SEED} {job} {number}")
        for pattern in JOBS[job].split():
            with damaged_file(job, pattern, rng) as words:
                check(words, blank)
        check(absurd_option(job, rng), blank)


@pytest.mark.parametrize("job", READERS)
def test_damaged_genotypes_give_a_result_or_a_clear_error(study, job):
    run(job.split())
    for number in range(ROUNDS * (1 if job == "convert v.vcf out/x.zarr" else 5)):  # which is slow
        rng = random.Random(f"{SEED} {job} {number}")
        for pattern in READERS[job].split():
            with damaged_file(job, pattern, rng) as words:
                check(words, set())


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_is_fuzzed_and_if_it_writes_killed(name):
    lines = [job for job in JOBS if job.split()[0] == name]
    writes = any(each.name == "out" for each in cli.get_command(None, name).params)
    assert name == "demo" or (lines and writes == any("out/x" in job for job in lines))


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_python_refuses_the_numbers_that_the_command_line_does(name):
    function = getattr(daskh2, name.replace("-", "_"))
    assert pickle.loads(pickle.dumps(function)) is function
    for option in cli.get_command(None, name).params:
        if re.match("float|integer", option.type.name):
            least, most = (getattr(option.type, end, None) for end in ("min", "max"))
            beyond = [end + step for end, step in ((least, -1), (most, 1)) if end is not None]
            for value in [np.nan, *beyond, *[1.5] * option.type.name.startswith("integer")]:
                with pytest.raises(InputError, match=f"^--{option.name.replace('_', '-')}"):
                    function(**{option.name: value})


def test_any_bytes_are_a_table_or_refused(tmp_path):
    pieces = [
        *BYTES,
        *(word.encode() for word in WORDS),
        b";",
        b"##",
        b"FID",
        b"column 1",
        b"*",
        b"x^",
    ]
    pieces += [b"1", b"a", b"\t", b"\n", b" "] * 5
    rng, path = random.Random(SEED), tmp_path / "table"

    def last_as_number(names):
        return dict.fromkeys(names, str) | {names[-1]: float}

    for _ in range(300 * ROUNDS):
        path.write_bytes(data := b"".join(rng.choices(pieces, k=rng.randrange(14))))
        options = {
            "header": rng.choice([True, False, is_header]),
            "width": rng.choice([None, None, 2]),
            "select": rng.choice([None, last_as_number]),
        }
        with suppress(InputError):
            table = read_table(path, **options)
            assert len(table.lines) == len(table), data
            table.matrix(table.columns)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("x^2 b\n1 2\n", ["x^2", "b"]),
        ("* ^.*$\n1 2\n", ["(*)", "(^.*$)"]),
        ("a b\n\ufeff1 2\n", ["a", "b"]),
    ],
)
@pytest.mark.parametrize("select", [None, lambda names: dict.fromkeys(names, float)])
def test_text_that_polars_would_misread_is_read_as_typed(tmp_path, text, names, select):
    (tmp_path / "table").write_text(text, encoding="utf-8")
    table = read_table(tmp_path / "table", select=select)
    assert table.matrix(names).tolist() == [[1, 2]]
    assert table.lines.tolist() == [2]


def test_a_repeated_header_goes_whichever_columns_are_read(tmp_path):
    (tmp_path / "table").write_text("a b\nx 1\na b\ny 2\n")
    table = read_table(tmp_path / "table", select=lambda _: {"a": str})
    assert table.cells["a"].to_list() == ["x", "y"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("ldscore g --window-kb nan --out out/x", "--window-kb must be a number"),
        (
            "gene-test g --pheno g.pheno --mpheno 1 --gene-coordinates genes.txt --gene-window-kb inf",
            "from 0 to",
        ),
        ("local-h2 a.txt --panel g --n 4", "too small for"),
        ("munge a.txt --n 1e200 --out out/x", "no sample size"),
        ("ldsc a.txt --ld l --intercept 1e200", "below a million"),
        ("simulate out/x --alpha -1e200", "alpha in"),
    ],
)
def test_absurd_options_are_named(study, command, cause):
    with pytest.raises(click.ClickException, match=cause):
        run(command.split())


def test_rg_in_two_steps_needs_no_variant_for_each_block(study):
    assert np.isfinite(daskh2.ldsc(["a.txt", "b.txt"], ld="l", two_step=2)[-1].covariance_se)


def test_an_unforeseen_failure_is_no_traceback():
    code = "import daskh2, daskh2.cli; daskh2.power = lambda **_: [][0]; daskh2.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "power", "--h2=1"], capture_output=True)
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: daskh2 failed unexpectedly (IndexError: list index")
    assert done.stderr.count(b"\n") == 1
