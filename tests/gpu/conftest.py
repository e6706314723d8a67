"""These tests run on PoCL, whose environment variables set up devices of several kinds."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import numpy as np
import faltung as ft

rng = np.random.default_rng(0)
normal = lambda *shape: rng.standard_normal(shape, np.float32)
"""


class Process:
    """A new interpreter, with more in its environment."""

    def start(self, code, **environment):
        return subprocess.Popen(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        printed, errors = process.communicate()
        assert process.returncode == 0, errors
        return printed

    def prints(self, code, **environment):
        return self.finish(self.start(code, **environment))

    def device_error(self, code, **environment):
        body = textwrap.indent(textwrap.dedent(code), "    ")
        caught = f"try:\n{body}\nexcept ft.DeviceError as error:\n    print(error)"
        return self.prints(caught, **environment)


@pytest.fixture
def process():
    return Process()


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, "float32")
