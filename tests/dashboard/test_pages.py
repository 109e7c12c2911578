"""Every page on every kind of sweep, without a browser."""

import json
import sys

import pytest
from streamlit.testing.v1 import AppTest

from dashboard.app import PAGES
from lowbit_bench.store import Store
from lowbit_bench.store.values import Measurement
from tests.stored import MARKUP, RUN, add, info, measured, write_demo


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = str(write_demo(tmp_path_factory.mktemp("pages") / "demo.db"))
    with Store(path) as store:
        store.start_run(info("empty"), RUN)
        store.start_trial(store.start_run(info("cut off"), RUN), {}, seed=0)

        goals = {"latency_s": "minimize"}
        run = store.start_run(info("encrypted", targets=["fhe"], objectives=goals), RUN)
        fhe = {"target": "fhe", "runtime": "concrete", "columns": {"key_bytes": 10**8}}
        add(store, run, {}, sweep="encrypted", baseline=True, trained_accuracy=0.99)
        for odd, record in [
            (1, measured(0.9, 2.0, **fhe)),
            (MARKUP, measured(1.0, 0.5, estimated=True, **fhe)),
            (None, Measurement("fhe", None, reason=MARKUP)),
        ]:
            add(store, run, {"odd": odd, "flag": bool(odd)}, record, sweep="encrypted")
    return path


def script(db):
    from dashboard import app

    app.main(db)


def visit(db, **query):
    app = AppTest.from_function(script, args=[db], default_timeout=60)
    app.query_params.update(query)
    main = sys.modules["__main__"]
    try:
        app.run()
    finally:  # Streamlit leaves its script there, and later tests' child processes would run it
        sys.modules["__main__"] = main
    assert not app.exception
    assert "Cannot show this" not in words(app)
    return app


def words(app):
    return " ".join(element.proto.body for element in app.get("html"))


def traces(app):
    return json.loads(app.get("plotly_chart")[0].proto.spec)["data"]


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("sweep", ["demo", "empty", "cut off", "encrypted"])
def test_every_page_draws_and_keeps_text_as_text(db, sweep, page):
    assert "<img" not in words(visit(db, sweep=sweep, page=page))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"max_size": "1kB"}, "Trial 1: size is 10 kB, 9 kB over"),
        ({"max_size": "big"}, "such as 20kB"),
        ({"z": "size_bytes", "log": "off", "records": "All"}, "Best: trial 3"),
        ({"x": "gone", "page": "gone", "target": "gone", "trial": "-1"}, "Best: trial 3"),
        ({"page": "Trial", "trial": "0"}, "the float baseline"),
        ({"page": "Trial", "trial": "9"}, "&lt;img src=x"),
        ({"page": "Live"}, "1 failed"),
        ({"page": "Compare", "compare": "Targets"}, "on each target"),
        ({"page": "Compare", "compare": "Sweeps", "with": ["encrypted", "empty"]}, "Each sweep"),
        ({"sweep": "encrypted", "page": "Trial", "trial": "1"}, "Key size</dt><dd>100 MB"),
        ({"sweep": "encrypted", "page": "Trial", "trial": "3"}, "Trial 3: infeasible"),
        ({"sweep": "encrypted", "colour": "params_odd", "records": "All"}, "Best: trial 1"),
    ],
)
def test_the_url_holds_the_view(db, query, expected):
    assert expected in words(visit(db, **{"sweep": "demo"} | query))


def test_estimates_look_different_and_have_their_own_front(db):
    steps = [trace for trace in traces(visit(db, sweep="encrypted")) if "lines" in trace["mode"]]
    assert [(trace["customdata"], trace["marker"]["symbol"]) for trace in steps] == [
        ([1], "circle"),
        ([2], "square-open"),
    ]


def test_an_empty_database_shows_the_command_to_run(tmp_path):
    assert visit(str(tmp_path / "none.db")).code[0].value.startswith("lowbit-bench sweep mnist_bnn")
    assert not list(tmp_path.iterdir())
