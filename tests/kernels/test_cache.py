import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastpca
from fastpca.kernels import catalogue

SCRIPT = """
import numpy, fastpca
from fastpca.kernels.jit import Kernel
compiled, original = [], Kernel._compile
Kernel._compile = lambda *arguments: compiled.append(1) or original(*arguments)
print(fastpca.center(numpy.arange(50000.0)[:, None])[1][0], bool(compiled))
"""


@pytest.fixture
def start(tmp_path):
    """Starts the script on a private copy of the package."""
    shutil.copytree(
        Path(fastpca.__file__).parent,
        tmp_path / "fastpca",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= {
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home" / "cache"),
    }
    return lambda: subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def printed(process):
    return process.communicate()[0].split()


def test_eight_processes_on_an_empty_cache_all_succeed_and_fill_it(start):
    assert [printed(process)[0] for process in [start() for _ in range(8)]] == ["24999.5"] * 8
    assert printed(start()) == ["24999.5", "False"]


def test_an_edit_to_any_kernel_file_or_a_cut_entry_compiles_anew(start, tmp_path):
    assert printed(start()) == ["24999.5", "True"]
    for entry in tmp_path.glob("fastpca/kernels/__pycache__/fastpca-*/*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert printed(start()) == ["24999.5", "True"]
    vector = tmp_path / "fastpca" / "kernels" / "vector.py"
    vector.write_text(vector.read_text().replace('"fmul", "mul"', '"fadd", "mul"'))
    mean, compiled = printed(start())
    assert compiled == "True"
    assert mean != "24999.5"


def test_no_writable_folder(start, tmp_path):
    # Files in the folders' places stop even root, whom permissions would not.
    (tmp_path / "home").touch()
    (tmp_path / "fastpca" / "kernels" / "__pycache__").touch()
    assert printed(start()) == printed(start()) == ["24999.5", "True"]


def test_the_catalogue_names_every_kernel():
    listed = {
        (kernel.function.__module__, kernel.function.__name__)
        for kernel, _ in catalogue.kernels([])
    }
    for path in Path(catalogue.__file__).parent.glob("*.py"):
        lines = path.read_text(encoding="utf-8").splitlines()
        for decorator, definition in itertools.pairwise(lines):
            if decorator in ("@Kernel", "@family"):
                assert (f"fastpca.kernels.{path.stem}", definition[4:].partition("(")[0]) in listed
