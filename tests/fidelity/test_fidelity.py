"""Every fidelity case, in this process. `run.py` runs them too, each in a process of its own."""

from pathlib import Path

import pytest
from kit import Case
from run import judge, load

CASES = [
    pytest.param(path, name, id=f"{path.stem}.{name}")
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
    for name, case in vars(load(path)).items()
    if isinstance(case, Case)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path, name", CASES)
def test_the_compiled_function_has_the_outcome_of_the_plain_one(path, name):
    assert judge(path, name, "irjit") == ("passed", "")
