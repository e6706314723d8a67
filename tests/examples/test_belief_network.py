import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "belief_network.py"


def test_both_layers_learn_to_reconstruct(tmp_path):
    command = [sys.executable, EXAMPLE, tmp_path / "filters.png", "--steps=200", "--threads=1"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for layer in (1, 2):
        first, *_, last = map(float, re.findall(rf"layer {layer},.* error ([\d.]+)", printed))
        assert last < 0.9 * first, printed
    assert np.std(Image.open(tmp_path / "filters.png")) > 20
