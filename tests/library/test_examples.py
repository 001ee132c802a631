import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]()


def test_the_state_space_model_is_recovered():
    error, agreement = run("state_space.py")
    assert error < 0.1
    assert agreement > 0.95


def test_the_digits_are_learnt():
    assert run("digits_cnn.py") > 0.97
