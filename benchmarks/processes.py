"""Measurements that need a process of their own; run as a module, this is the child."""

import json
import os
import subprocess
import sys
import time

import numpy as np

START_UP = """
import numpy, sys
{imports}
X = numpy.load(sys.argv[1])
k, held = min(100, X.shape[1] // 2), len(X) // 10
model = {model}
assert len(model.fit(X[held:], numpy.arange(len(X) - held) % 38).predict(X[:held])) == held
"""
OUR_START = START_UP.format(imports="import fastpca", model="fastpca.PCAClassifier(k)")
THEIR_START = START_UP.format(
    imports="from sklearn import decomposition, neighbors, pipeline",
    model="pipeline.make_pipeline(decomposition.PCA(k), neighbors.KNeighborsClassifier(1))",
)
OUR_COMMAND = """
import runpy, sys
sys.argv[1:] = ["classify"]
runpy.run_module("fastpca", run_name="__main__")
"""


def process_seconds(script, data, cache):
    """`-P` keeps the working folder off the path, so that the guard can choose the package."""
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-P", "-c", script, data], env=environment, check=True)
    return time.perf_counter() - start


def classify_file(path, cap):
    """Seconds to fit a file's rows and classify some, and the accuracy. With a cap on
    private memory the file is mapped; without, it is loaded first."""
    command = [sys.executable, "-m", "benchmarks.processes", path, str(cap)]
    return json.loads(subprocess.check_output(command))


def _child(path, cap):
    if cap:
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    import fastpca

    X = np.load(path, mmap_mode="r" if cap else None)
    labels, times = np.arange(len(X)) % 10, []
    for _ in range(3):
        start = time.perf_counter()
        predicted = fastpca.PCAClassifier(16).fit(X, labels).predict(X[::50])
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), float((predicted == labels[::50]).mean())]))


if __name__ == "__main__":
    _child(sys.argv[1], int(sys.argv[2]))
