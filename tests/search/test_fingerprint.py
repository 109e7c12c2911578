import os
import subprocess
import sys

import pytest

from lowbit_bench.search.fingerprint import fingerprint

SOURCE = """
import functools, logging, threading
from dataclasses import dataclass
from pathlib import Path
import numpy as np
import torch
from brevitas.inject import this, value
from brevitas.nn import QuantLinear
from brevitas.quant import Int8WeightPerTensorFloat
import lowbit_bench as lb

TRIALS = 5
DEPTH, KINDS, TABLE, START = 2, {"a", "b", "c"}, np.arange(3), torch.ones(2)
LOCK, LOG = threading.Lock(), logging.getLogger("mine")
RECIPE = lb.recipes.QAT(epochs=3)
Narrow = Int8WeightPerTensorFloat.let(narrow_range=False)

class Mine(Int8WeightPerTensorFloat):
    bit_width = 3
    other = this.bit_width

    @value
    def scaling_min_val():
        return 1e-7

@dataclass
class Options:
    gain: float = 1.5

@functools.cache
def cached():
    return 11

@torch.no_grad()
def decorated():
    return 12

def scaled(factor):
    return lambda x: x * factor

double = scaled(2.0)

class Net(torch.nn.Module):
    def __init__(self, width, bias=True):
        super().__init__()
        self.layer = QuantLinear(6, width, bias, weight_quant=Mine)

    @property
    def size(self):
        return 13

    @staticmethod
    def helper():
        return 14

    def forward(self, x):
        '''Runs.'''
        return double(self.layer(x)) if x.ndim else Net

def model(p):
    used = DEPTH, KINDS, TABLE, START, LOCK, LOG, RECIPE, Narrow, Options(), cached(), decorated()
    return [Net(p["width"]) for _ in used]
"""


def of(source):
    """As in a notebook: there is no file."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return fingerprint(namespace["model"])


def edited(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("TRIALS = 5", "TRIALS = 50\n\n# More.\n"),
        ("'''Runs.'''", "'''Runs the net.'''"),
        ("(6, width, bias, weight_quant=Mine)", "(\n6,\nwidth,\nbias,\nweight_quant=Mine,\n)"),
        ('{"a", "b", "c"}', '{"c", "b", "a"}'),
    ],
)
def test_what_cannot_change_a_result_does_not_count(old, new):
    assert of(edited(old, new)) == of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('= 2, {"a"', '= 3, {"a"'),
        ('"c"}', '"d"}'),
        ("arange(3)", "arange(1, 4)"),
        ("ones(2)", "zeros(2)"),
        ("epochs=3", "epochs=4"),
        ("narrow_range=False", "narrow_range=True"),
        ("bit_width = 3", "bit_width = 4"),
        ("this.bit_width", "this.signed"),
        ("1e-7", "1e-6"),
        ("1.5", "2.5"),
        *[(f"return {n}", "return 0") for n in (11, 12, 13, 14)],
        ("scaled(2.0)", "scaled(3.0)"),
        ("x * factor", "x + factor"),
        ("bias=True", "bias=False"),
        ("weight_quant=", "input_quant="),
        ("if x.ndim", "if not x.ndim"),
        ('p["width"]', 'p["depth"]'),
        ("import QuantLinear", "import QuantConv1d as QuantLinear"),
    ],
)
def test_all_that_the_function_reaches_counts(old, new):
    assert of(edited(old, new)) != of(SOURCE)


def test_it_is_the_same_in_another_process_and_after_use():
    namespace = {"__name__": "__main__"}
    exec(SOURCE, namespace)
    namespace["model"]({"width": 2})
    script = f"{SOURCE}\nfrom {fingerprint.__module__} import *\nprint(fingerprint(model))"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.strip() == fingerprint(namespace["model"])


@pytest.mark.parametrize(
    "source",
    [
        "import nets\nmodel = lambda p: getattr(nets, p['kind'])()",
        "from nets import small\nmodel = lambda p: small()",
        "def model(p):\n    from nets import small\n    return small()",
        "def model(p):\n    from parts import sizes\n    return sizes.WIDTH",
    ],
)
def test_the_users_modules_count(project, source):
    (project / "parts").mkdir()
    (project / "nets.py").write_text("from parts import sizes\ndef small(): return sizes.WIDTH")

    def with_width(text):
        (project / "parts" / "sizes.py").write_text(text)
        try:
            return of(source)
        finally:
            for name in ("nets", "parts", "parts.sizes"):
                sys.modules.pop(name, None)

    assert with_width("WIDTH = 1") == with_width("WIDTH = 1  # narrow") != with_width("WIDTH = 2")


def test_a_path_counts_by_its_content(tmp_path):
    for name, content in {"a": "1", "b": "1", "c": "2"}.items():
        (tmp_path / name).write_text(content)
    a, b, c = (fingerprint(tmp_path / name) for name in "abc")
    assert a == b != c
