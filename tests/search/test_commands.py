import runpy
import shlex

import pytest
from typer.testing import CliRunner

import lowbit_bench as lb
from lowbit_bench.analysis import commands
from lowbit_bench.cli import app
from lowbit_bench.errors import LowbitError
from lowbit_bench.search import checks
from lowbit_bench.search.examples import examples
from lowbit_bench.store import Reader
from tests.search import helpers


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def test_init_copies_an_example_and_never_overwrites(project):
    assert "lowbit-bench sweep mnist_bnn.py" in command("init", "mnist_bnn").stderr
    assert (project / "mnist_bnn.py").read_bytes() == examples()["mnist_bnn"].read_bytes()
    (project / "mnist_bnn.py").write_text("mine")
    with pytest.raises(LowbitError, match="exists already"):
        command("init", "mnist_bnn")
    assert (project / "mnist_bnn.py").read_text() == "mine"
    with pytest.raises(LowbitError, match=r"Choose from: .*mnist_bnn"):
        command("init", "../pyproject")


def test_options_replace_the_files(project):
    (project / "mine.py").write_text("from tests.search import helpers\nsweep = helpers.sweep()")
    name = "[red]it's"
    options = ["--workers", 0, "--trials", 2, "--seed", 5, "--target", "onnxruntime"]
    result = command("sweep", "mine.py", "--name", name, *options)
    records = lb.results(name)
    assert len(helpers.trials(records)) == 2 and set(records["target"]) == {"onnxruntime"}
    assert "accuracy" in result.stdout and """results '[red]it'"'"'s'""" in result.stderr

    assert command("measure", name, "--target", "cpu").exit_code == 0
    assert lb.results(name).groupby("target").size().to_dict() == {"cpu": 3, "onnxruntime": 3}


def test_check_tries_a_target_against_the_reference():
    result = command("check", "cpu")
    assert result.exit_code == 0 and "matches the reference" in result.stdout
    result = command("check", "cpu:nonsense")
    assert result.exit_code == 1 and result.stdout.startswith("FAILED")


def test_check_catches_wrong_answers():
    wrong = helpers.Stopwatch()
    wrong.scores = lambda graph, x: helpers.Stopwatch().scores(graph, x) + 1
    finding = checks.check_target(wrong)
    assert finding.works is False and "differ from the reference" in finding.text


def test_the_command_in_a_record_trains_the_same_model_again(project):
    (project / "mine.py").write_text(
        "from optuna.distributions import FloatDistribution\n"
        "import lowbit_bench as lb\n"
        "sweep = lb.Sweep(\n"
        "    data=lb.data.checkerboard(),\n"
        "    space={'lr': FloatDistribution(1e-3, 1e-1)},\n"
        "    model=lambda p: lb.models.mlp(2, [8], 2, weight_bits=2),\n"
        "    recipe=lambda p: lb.recipes.QAT(epochs=1, lr=p['lr'], temperature=2),\n"
        "    targets=['onnxruntime'],\n"
        ")\n"
    )
    lb.run("mine.py", trials=2, seed=5, workers=0)
    with Reader() as store:
        line = commands.again("mine", store.run("mine", 2), store.trial("mine", 2))
        assert command(*shlex.split(line)[1:], "--workers", 0).exit_code == 0
        assert store.file("mine-2-again", 1, "weights") == store.file("mine", 2, "weights")


def test_the_record_of_a_script_gives_python_to_train_it_again(project):
    sweep = helpers.sweep()
    lb.run(sweep, seed=3, workers=0)
    with Reader() as store:
        line = commands.again("small", store.run("small", 2), store.trial("small", 2))
        eval(line.replace("trials=1", "trials=1, workers=0"), {"lb": lb, "sweep": sweep})
        assert store.file("small-2-again", 1, "weights") == store.file("small", 2, "weights")


def test_a_password_in_a_scripts_url_is_not_stored_with_its_source(project):
    (project / "script.py").write_text(
        "from tests.search import helpers\n"
        "import lowbit_bench as lb\n"
        "URLS = ['postgresql://me:s3:cr/et@db/a', 'postgresql://me@db:5432/a?password=s3&x=1']\n"
        "declared = {k: v for k, v in vars(helpers.sweep()).items() if k != 'origin'}\n"
        "lb.run(lb.Sweep(**declared), workers=0, trials=1)\n"
    )
    runpy.run_path(str(project / "script.py"))
    with Reader() as store:
        source = store.run("small", 0).source
    assert "['postgresql://me:***@db/a', 'postgresql://me@db:5432/a?password=***&x=1']" in source


def test_measuring_stored_models_needs_no_torch(run, tmp_path):
    run(trials=1)
    arguments = ("measure", "small", "--target", "cpu", "--db", run.db)
    process = helpers.start(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    process.communicate()
    lines = (tmp_path / "stderr").read_text().splitlines()
    assert process.returncode == 0 and "torch" not in {x.rpartition("|")[2].strip() for x in lines}
