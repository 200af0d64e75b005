"""The programs in the docs, and the example, run."""

import os
import re
from pathlib import Path

import pytest

from helpers import run_python

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("python", "norms", "rotations", "training", "drop-in", "pytorch", "arrays")),
    ],
)
def test_python_snippets(page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    for snippet in snippets:
        exec(snippet, {})


def test_the_example_says_when_its_activations_are_synthetic(tmp_path):
    code = f"import runpy; runpy.run_path({str(ROOT / 'examples/compare_formats.py')!r}, run_name='__main__')"
    output = run_python(code, os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)})
    assert "synthetic" in output
    plain, rotated = map(float, re.search(r"int8_row +([\d.]+)% .* ([\d.]+)%", output).groups())
    assert 0 < rotated < plain / 2
