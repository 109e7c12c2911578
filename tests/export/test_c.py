"""The C export, built as a user would build it."""

import shutil
import subprocess

import numpy as np
import pytest

from lowbit_bench.codegen import ISAS, toolchain
from lowbit_bench.errors import LowbitError
from lowbit_bench.export import c
from lowbit_bench.graph import reference
from lowbit_bench.targets.cpu import CPU
from tests.graphs import random_graph, random_inputs

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
SANITISERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run(folder, *command):
    if not shutil.which(command[0]) and not command[0].startswith("./"):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def export(folder, seed, isa=None, prefix="model", **changes):
    graph = random_graph(seed, floats=seed == 5, per_pixel=seed == 4).model_copy(update=changes)
    x = random_inputs(graph, 20)
    c.write(graph, folder, x, isa or CPU().isa, prefix)
    (folder / "inputs").write_bytes(x.tobytes())
    return graph, x


@pytest.mark.parametrize(
    ("seed", "compiler", "flags"),
    [
        (1, "cc", []),
        (2, "clang", SANITISERS),
        (3, "gcc", ["-O3", "-march=native", "-std=gnu17"]),  # where gcc fuses multiply-adds
        (4, "clang", ["-O2", "-march=native", "-pedantic"]),
        (5, "gcc", ["-O2", "-march=native", *SANITISERS]),
    ],
)
def test_any_build_gives_the_references_classes(tmp_path, seed, compiler, flags):
    graph, x = export(tmp_path, seed)
    run(tmp_path, compiler, *STRICT, *flags, "main.c", "model.c")
    vectors = 8 if len(graph.output_shape) == 1 else 2
    assert f"{vectors} of {vectors} test vectors pass" in run(tmp_path, "./a.out")
    classes = [int(line.split()[0]) for line in run(tmp_path, "./a.out", "inputs").splitlines()]
    assert classes == reference.run(graph, x).argmax(axis=1).ravel().tolist()


@pytest.mark.parametrize("isa", ISAS, ids=lambda isa: f"{isa.arch}-{isa.name}")
def test_an_export_for_any_cpu_also_runs_here_as_plain_c(tmp_path, isa):
    export(tmp_path, 7 + ISAS.index(isa), isa)
    run(tmp_path, "cc", *STRICT, "main.c", "model.c")
    assert "8 of 8 test vectors pass" in run(tmp_path, "./a.out")


def test_the_makefile_builds_what_was_measured(tmp_path):
    graph, x = export(tmp_path, 9)
    assert " ".join(toolchain.flags(CPU().isa)) in run(tmp_path, "make")
    run(tmp_path, "cc", *toolchain.flags(CPU().isa), "-c", "model.c")
    sections = [line.split() for line in run(tmp_path, "size", "-A", "model.o").splitlines()]
    constant = sum(int(row[1]) for row in sections if row and row[0].startswith(".rodata"))
    (timing,) = CPU().time(graph, x)
    assert 0 <= constant - timing.size_bytes <= 256  # the compiler adds a few vectors of its own
    assert run(tmp_path, "nm", "--undefined-only", "model.o").split() in ([], ["U", "memcpy"])


def test_two_models_link_together(tmp_path):
    sizes = [export(tmp_path / name, seed, prefix=name)[0] for seed, name in enumerate("ab")]
    (tmp_path / "both.c").write_text(
        '#include <stdio.h>\n#include "a/model.h"\n#include "b/model.h"\n'
        "a_input_t x[A_INPUT_SIZE]; b_input_t y[B_INPUT_SIZE];\n"
        "uint8_t room[A_WORKSPACE_BYTES + B_WORKSPACE_BYTES];\n"
        'int main(void) { printf("%d ", a_predict(x, 0, room));'
        ' printf("%d", b_predict(y, 0, room)); }\n'
    )
    run(tmp_path, "cc", *STRICT, "both.c", "a/model.c", "b/model.c")
    expected = [reference.run(g, np.zeros((1, *g.input_shape))).argmax() for g in sizes]
    assert run(tmp_path, "./a.out") == "{} {}".format(*expected)


def test_class_names_stay_text(tmp_path):
    name = 'é "; */ ??/ %s \\ {{ x }}1'
    count = random_graph(1).output_shape[0]
    export(tmp_path, 1, classes=(name,) * count)
    run(tmp_path, "cc", *STRICT, "main.c", "model.c")
    assert run(tmp_path, "./a.out", "inputs").splitlines()[0].split("\t")[1] == name


def test_a_prefix_must_be_a_c_name(tmp_path):
    with pytest.raises(LowbitError, match="C name"):
        export(tmp_path, 1, prefix="my-model")
    assert not list(tmp_path.iterdir())
