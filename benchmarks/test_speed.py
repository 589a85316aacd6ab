import pytest

from benchmarks.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.group}: {case.name}")
def test_case(case, size, compare):
    compare(case.group, case.name, case.build(size))
