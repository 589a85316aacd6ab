"""The tables in docs/benchmarks.md and docs/sweep.md."""

import importlib.metadata
import platform
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from cpuinfo import get_cpu_info

from benchmarks import charts
from benchmarks.cases import MAIN_GROUPS
from benchmarks.datasets import SWEEP_SEED
from benchmarks.jobs import DEFAULT, OURS
from benchmarks.timeline import MODELLED_CORES
from fastpca.io import replacing
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.pool import usable_cores

DOCS = Path(__file__).parents[1] / "docs"
_PACKAGES = (
    "numba numpy scipy scikit-learn scikit-learn-intelex faiss-cpu pykdtree fbpca dask-ml "
    "sp_matmul_rs sparse-dot-topn statsmodels pynndescent hnswlib"
)
_SHORT_SECONDS = 1e-3


class Row(NamedTuple):
    group: str
    name: str
    timings: dict
    rival: str | None
    peak: int

    def ratio(self, peer=None):
        return self.timings[peer or self.rival].seconds / self.timings[OURS].seconds


def _line(row):
    ours, rival = row.timings[OURS], row.timings[row.rival]
    others = ", ".join(
        f"{peer} {row.ratio(peer):.2g}"
        + (f" ({timing.error:.0e})" if timing.error and not peer.startswith(OURS) else "")
        for peer, timing in row.timings.items()
        if peer not in (OURS, row.rival)
    )
    cells = [row.name, f"{ours.seconds * 1e3:.3g}", f"{ours.error:.0e}", f"{row.peak / 1e6:.1f}"]
    cells += [f"**{row.ratio():.2f}**", row.rival, f"{rival.error:.0e}", others]
    return re.sub(
        r"\d(\.\d+)?e\+0[1-9]", lambda large: f"{float(large[0]):.0f}", f"| {' | '.join(cells)} |"
    ).replace("0e+00", "0")


def _machine():
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(
        f"{name} {installed[name]}" for name in _PACKAGES.split() if name in installed
    )
    cpu = get_cpu_info()
    return (
        f"{cpu['brand_raw']} (family {cpu.get('family')}), {usable_cores()} cores, {TARGET.name}. "
        f"Python {platform.python_version()}, {versions}."
    )


def _by_length(rows):
    """The two kinds of job have different targets."""
    long = [row.ratio() for row in rows if row.timings[OURS].seconds >= _SHORT_SECONDS]
    short = [
        row.ratio(DEFAULT)
        for row in rows
        if row.timings[OURS].seconds < _SHORT_SECONDS and DEFAULT in row.timings
    ]
    if not (long and short):
        return ""
    return (
        f"The {len(long)} jobs of a millisecond or more have a mean of "
        f"{statistics.geometric_mean(long):.2f}, least {min(long):.2f}. Against scikit-learn, the "
        f"others have a mean of {statistics.geometric_mean(short):.2f}, least {min(short):.2f}."
    )


def _more_cores(scalings):
    head = f"At most {max(each.serial_share for each in scalings):.0%} is outside the pool."
    if gains := [each.gain for each in scalings if each.gain]:
        mean = statistics.geometric_mean(gains)
        head += (
            f" The second thread gives **{mean:.2f}** in geometric mean, least {min(gains):.2f}."
        )
    titles = ["Case", "ms, one thread", "Outside the pool", "Most of that is", "Second thread"]
    titles += [f"{cores} cores (model)" for cores in MODELLED_CORES]
    table = [titles, ["---"] * len(titles)]
    for each in scalings:
        cells = [each.name, f"{each.seconds * 1e3:.0f}", f"{each.serial_share:.1%}"]
        cells += [each.most_serial, f"**{each.gain:.2f}**" if each.gain else ""]
        table.append(cells + [f"{speed_up:.1f}" for speed_up in each.speed_ups])
    return "\n".join([head, "", *(f"| {' | '.join(cells)} |" for cells in table), ""])


def sections(rows, facts, scalings):
    """Markdown, by the name of its place in the page."""
    found = {}
    suffix = f" {TARGET.name}" if TARGET.name in ("avx2", "portable") else ""
    for group in dict.fromkeys(row.group for row in rows):
        own = [row for row in rows if row.group == group and row.rival]
        ratios = [row.ratio() for row in own]
        head = (
            f"Geometric mean **{statistics.geometric_mean(ratios):.2f}**, least {min(ratios):.2f}."
        )
        table = [
            (
                "| Case | ms | Error | Peak MB | Ratio | Fastest peer "
                "| Its error | Other peers: ratio (error) |"
            ),
            "|---" * 8 + "|",
        ]
        if group == "sweep":
            own = sorted(own, key=Row.ratio)
            head = f"Seed {SWEEP_SEED}. {head} {_by_length(own)}"
        found[group + suffix] = "\n".join([head, "", *table, *map(_line, own), ""])
    if facts:
        lines = (f"| {title} | {fact} |" for title, fact in facts.items())
        found["resources" + suffix] = "\n".join(["| Measure | Result |", "|---|---|", *lines, ""])
    if scalings:
        found["cores" + suffix] = _more_cores(scalings)
    if "gpu" in found:
        import torch

        found["gpu"] = (
            f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. {found['gpu']}"
        )
    elif rows and not suffix:
        found["machine"] = _machine() + "\n"
    return found


def _rewrite(name, found):
    page = (DOCS / name).read_text(encoding="utf-8")
    for section, text in found.items():
        page = re.sub(
            f"(<!-- {section} -->\n).*?(<!-- end -->)",
            lambda old, text=text: f"{old[1]}{text}\n{old[2]}",
            page,
            flags=re.S,
        )
    with replacing(DOCS / name) as path:
        path.write_text(page, encoding="utf-8")


def _published_ratios():
    """By section, from the page, since one run need not measure them all."""
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    tables = re.findall(r"<!-- ([\w ]+) -->\n(.*?)<!-- end -->", page, re.S)
    return {
        name: [float(ratio) for ratio in re.findall(r"\| \*\*([\d.]+)\*\* \|", table)]
        for name, table in tables
    }


def publish(found, rows):
    """Replace the parts of the pages that this run measured."""
    for name in ("benchmarks.md", "sweep.md"):
        _rewrite(name, found)
    if set(MAIN_GROUPS) <= found.keys():
        main_rows = [row for row in rows if row.group in MAIN_GROUPS]
        charts.every_case(main_rows, DOCS / "benchmarks.png")
    if charts.OVERVIEW.keys() & found.keys():
        charts.overview(_published_ratios(), DOCS / "overview.png")
