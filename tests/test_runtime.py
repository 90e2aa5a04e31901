import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from reference import COHORT

import daskh2
from daskh2 import runtime
from daskh2.cli.public import public
from daskh2.io.atomic import atomic
from daskh2.io.summary import ldsc as ldsc_files


@pytest.mark.parametrize(("text", "size"), [("8GB", 8e9), ("1.5g", 1.5e9), ("512 MiB", 2**29)])
def test_memory_is_given_as_people_write_it(text, size):
    with daskh2.resources(memory=text, threads=3):
        assert (runtime.memory(), runtime.threads()) == (size, 3)


@pytest.mark.parametrize("text", ["8", "lots", "0GB", "-1GB"])
def test_unclear_amounts_of_memory_are_refused(text):
    with pytest.raises(daskh2.InputError, match="like 8GB"), daskh2.resources(memory=text):
        pass


def test_a_batch_jobs_allocation_is_the_default(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (runtime.memory(), runtime.threads()) == (400 << 20, 1)


def test_help_imports_no_numerical_library():
    code = "import sys; from daskh2.cli import cli; cli(['-h'], standalone_mode=False); "
    code += "sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_short_job_on_genotypes_imports_no_linear_algebra(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "daskh2", "ld-prune", COHORT, "--out"]
    for _ in range(2):  # the first may have to compile
        done = subprocess.run([*command, tmp_path / "kept"], capture_output=True, text=True)
    assert done.returncode == 0 and "numba" in done.stderr
    assert not re.findall(r"scipy\.(?:linalg|sparse|special)\.|numpy\.f2py|matplotlib", done.stderr)


def test_a_failed_write_keeps_the_old_files_and_leaves_no_others(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    paths[0].write_text("old")
    with pytest.raises(daskh2.InputError, match="No space left"), atomic(*paths) as drafts:
        drafts[0].write_text("new")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_folder_is_never_replaced_by_a_file(tmp_path):
    (tmp_path / "out").mkdir()
    with (
        pytest.raises(daskh2.InputError, match="is a folder"),
        atomic(tmp_path / "out") as (draft,),
    ):
        draft.write_text("new")
    assert (tmp_path / "out").is_dir()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep little")
def test_freed_arrays_are_given_back_near_the_limit():
    script = """
import psutil
from daskh2.runtime import release_freed_memory
bytearray(30 << 20)  # glibc now keeps blocks up to this size
release_freed_memory(1)
before = psutil.Process().memory_info().rss
bytearray(b"x") * (25 << 20)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 5 << 20


def test_limits_hold_while_ld_scores_are_read(tmp_path, monkeypatch):
    (tmp_path / "ld.l2.ldscore").write_text("CHR SNP BP L2\n1 rs1 5 1.5\n")
    seen, read = [], ldsc_files.read_table

    def noting(*args, **options):
        seen.append((runtime.threads(), runtime.memory()))
        return read(*args, **options)

    monkeypatch.setattr(ldsc_files, "read_table", noting)
    with daskh2.resources(threads=3, memory="1GB"):
        ldsc_files.read_ld_scores(tmp_path / "ld")
    assert seen == [(3, 1e9)]


def test_python_refuses_an_output_that_would_replace_an_input(tmp_path):
    (weights := tmp_path / "weights").write_text("kept")
    with pytest.raises(daskh2.InputError, match="would replace the input"):
        daskh2.score(COHORT, weights, weights)
    assert weights.read_text() == "kept"


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(tmp_path):
    (package := tmp_path / "daskh2" / "kernels").mkdir(parents=True)
    shutil.copy(Path(daskh2.__file__).with_name("jit.py"), package.parent)
    (package.parent / "__init__.py").touch()
    kernel = "from daskh2.jit import kernel\n@kernel\ndef value(): return {}\n".format
    (package / "outer.py").write_text(
        "from daskh2.kernels import inner\n" + kernel("inner.value()")
    )
    program = [sys.executable, "-Bc", "from daskh2.kernels.outer import value; print(value())"]
    for number in (1, 22):
        (package / "inner.py").write_text(kernel(number))
        assert int(subprocess.check_output(program, cwd=tmp_path)) == number


def test_nan_is_none_where_the_command_takes_na():
    @public
    def ldsc(prevalence):
        return prevalence

    assert ldsc(prevalence=float("nan")) is None and ldsc(prevalence=0.1) == 0.1
