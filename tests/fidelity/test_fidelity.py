"""Every fidelity case, in this process. `run.py` runs them too, each in a process of its own."""

from pathlib import Path

import numpy as np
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
    if name == "long_float32_sum" and np.lib.NumpyVersion(np.__version__) < "2.3.0":
        pytest.skip("this NumPy's own long sums are further from the truth than the tolerance")
    assert judge(path, name, "irjit") == ("passed", "")
