"""The manual's snippets run, its commands exist and its links lead somewhere."""

import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import typer

import lowbit_bench as lb
from lowbit_bench import export
from lowbit_bench.cli import COMMANDS, app
from lowbit_bench.store import Reader

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def after_a_sweep(tmp_path_factory):
    """A folder as the first example leaves it, from a few made-up images."""
    folder = tmp_path_factory.mktemp("reader")
    x = np.random.default_rng(0).integers(0, 256, (200, 1, 28, 28), np.uint8)
    data = lb.data.arrays(x, np.arange(200) % 10)
    sweep = lb.Sweep(
        name="mnist_bnn",
        data=data,
        space={"weight_bits": range(1, 8)},
        model=lambda p: lb.models.mlp(784, [8], 10, weight_bits=p["weight_bits"]),
        recipe=lambda p: lb.recipes.QAT(epochs=1),
        targets=["onnxruntime"],
    )
    lb.run(sweep, db=folder / "lowbit-bench.db", workers=0)
    with Reader(folder / "lowbit-bench.db") as store:
        export.save(export.files(store, "mnist_bnn", 7, "qonnx"), folder / "out")
    return folder, data


@each_page
def test_snippets_run(page, after_a_sweep, monkeypatch):
    folder, data = after_a_sweep
    monkeypatch.chdir(folder)
    monkeypatch.setattr(lb.data, "mnist", lambda: data)
    scope = {}
    for snippet in blocks(page, "python"):
        exec(snippet, scope)
    with closing(sqlite3.connect("lowbit-bench.db")) as db:
        assert all(db.execute(query).fetchall() for query in blocks(page, "sql"))


@each_page
def test_commands_parse(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ").replace("TRIAL", "1")
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"lowbit-bench (.*)", text):
        name, *arguments = shlex.split(line, comments=True)
        assert commands[name].make_context(name, arguments)


def test_every_command_is_in_the_manual():
    manual = " ".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"lowbit-bench {name}" not in manual] == []


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
