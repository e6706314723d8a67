"""Other people's packages, unmodified, under `python -m faltung.onnxruntime`."""

import pytest

from bench.programs import RUNTIMES, agree, launch
from bench.user_programs import PROGRAMS


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "ddddocr"])
def test_the_answers_are_those_of_onnx_runtime(name):
    ours, theirs = (launch(name, runtime)[0] for runtime in RUNTIMES)
    assert len(theirs) > 5 and all(theirs)
    assert agree(ours, theirs), (ours, theirs)


def test_a_dynamically_quantised_model_mostly_agrees():
    """Noise of 1e-6 in its input moves ONNX Runtime's own result by 2%, and so a letter."""
    ours, theirs = (launch("ddddocr", runtime)[0] for runtime in RUNTIMES)
    assert len(theirs) == 100 and sum(map(agree, ours, theirs)) >= 95
