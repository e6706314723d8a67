"""Other people's packages, unmodified, under `python -m faltung.onnxruntime`."""

import pytest

from bench.programs import RUNTIMES, agree, launch
from bench.user_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_answers_are_those_of_onnx_runtime(name):
    ours, theirs = (launch(name, runtime)[0] for runtime in RUNTIMES)
    assert theirs and all(theirs)
    assert agree(ours, theirs), (ours, theirs)
