"""What a new install loads and compiles."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fastpca
from fastpca.blocks import array_api, dense_backend
from fastpca.blocks.backend import backend_for
from fastpca.cli import compiling
from fastpca.kernels.compiler import cache, jit
from fastpca.runtime.machine import MACHINE
from fastpca.runtime.progress import Progress
from fastpca.search.point_set import PointSet
from fastpca.search.search_plan import EngineKind
from tests.samples import gaussian


def python(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_readers_load_only_when_used():
    script = """
import sys, fastpca
print("scipy.sparse" in sys.modules, "fastpca.io.read" in sys.modules)
print(all(getattr(fastpca.io, name).__name__ == name for name in fastpca.io.__all__))
"""
    assert python(script).stdout.split() == ["False", "False", "True"]


def test_the_first_command_needs_few_kernels():
    script = """
import atexit, fastpca.cli
from fastpca.kernels.compiler.jit import Kernel
names, load = set(), Kernel.load
Kernel.load = lambda self, **how: names.add(self.function.__module__) or load(self, **how)
atexit.register(lambda: print(*sorted(name.rpartition(".")[2] for name in names)))
fastpca.cli.main()
"""
    assert python(script, "classify").stdout.splitlines()[-1] == "all_pairs preparation rows"


@pytest.mark.parametrize(
    ("shape", "backend"),
    [((2048, 64), array_api), ((2048, 65), dense_backend), ((2049, 16), dense_backend)],
)
def test_compact_blocks_stay_in_numpy(monkeypatch, shape, backend):
    monkeypatch.undo()  # what conftest.py does to reach the kernels
    assert backend_for(np.empty(shape)) is backend


def test_few_points_get_their_index_after_many_queries_and_the_same_answers(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("fastpca.search.point_set.descend", SimpleNamespace(is_loaded=False))
    monkeypatch.setattr(PointSet, "_brief_allowance", MACHINE.search.brief_search)
    X = gaussian(2000, 60)
    model = fastpca.NearestNeighbors(3).fit(X)
    engines = model._searcher.held.engines
    first = model.kneighbors(X[:100])
    assert list(engines) == [EngineKind.BRUTE_FORCE]
    for _ in range(20):
        np.testing.assert_array_equal(model.kneighbors(X[:100]), first)
    assert EngineKind.INTEGER_INDEX in engines


def test_a_disabled_compiler_is_named(tmp_path):
    script = "import numpy, fastpca; fastpca.center(numpy.ones((50_000, 1)))"
    result = python(script, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert result.stderr.endswith("Unset NUMBA_DISABLE_JIT.\n")


def answer() -> int:
    return 42


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_is_told_once_of_compiling(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(cache, "folders", tuple)
    with Progress(is_terminal), compiling.announcing():
        assert jit.Kernel(answer)() == jit.Kernel(answer)() == 42
    assert capsys.readouterr().err.count("This happens once") == is_terminal
    assert jit.LOG.level == logging.NOTSET


def test_warmup_leaves_the_compiling_to_other_processes(tmp_path):
    script = """
import numpy
from fastpca.cli import compiling
from fastpca.kernels import catalogue
from fastpca.kernels.compiler.jit import Kernel
few = [each for each in catalogue.kernels([]) if "narrow_exactly" in each[0].name][:1]
few += [each for each in catalogue.kernels([]) if "rows_gather" in each[0].name][:2]
catalogue.kernels = lambda dtypes: few
compiling._KERNELS_PER_PROCESS = 1
compiling.pool.usable_cores = lambda: 2
here, original = [], Kernel._compile
Kernel._compile = lambda *arguments: here.append(1) or original(*arguments)
compiling.fill_cache([])
print(len(here), [kernel.is_loaded for kernel, _ in few])
"""
    assert python(script, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "1 [True, True, True]\n"


def test_a_name_that_a_pipe_cannot_encode_is_escaped(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(4))
    output = tmp_path / "模型.npz"
    arguments = "fit", tmp_path / "X.npy", "--pca", "--components", 1, "-o", output
    result = python("import fastpca.cli; fastpca.cli.main()", *arguments, PYTHONIOENCODING="cp1252")
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("\\u6a21\\u578b.npz\n")
    assert fastpca.load(output).n_components_ == 1
