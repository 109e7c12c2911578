import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowbit_bench import data
from lowbit_bench.data import mapped, spelling
from lowbit_bench.errors import LowbitError

ROWS = [[f"{i + 0.25}", f"{-1000.5 * (i + 1)}", ("crème", "blue flag")[i % 2]] for i in range(20)]
CLEAN = "size,mass,kind\n" + "".join(",".join(row) + "\n" for row in ROWS)
GROUPED = "size;mass;kind\n" + "".join(f"{a};{float(b):,};{c}\n" for a, b, c in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(text, label="kind", **options):
        (tmp_path / "plants.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return data.csv(tmp_path / "plants.csv", label, **options)

    return read


def each_line(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


def test_a_clean_file_gives_its_values(read, tmp_path):
    found = read(CLEAN, test=tmp_path / "plants.csv")
    assert (found.name, found.classes) == ("plants", ("blue flag", "crème"))
    assert found.test.x[:2].tolist() == [[0.25, -1000.5], [1.25, -2001]]
    assert found.test.y[:2].tolist() == [1, 0]
    np.testing.assert_allclose(found.std, found.train.x.std(0), rtol=1e-5)


AS_PEOPLE_SAVE_IT = {
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(
        lambda _, line: '"' + line.replace(",", '" "').replace(".", ",") + '"'
    ).replace('" "', '","'),
    "thousands": GROUPED,
    "German thousands": GROUPED.translate(str.maketrans(",.", ".,")),
    "French thousands": GROUPED.translate(str.maketrans(",.", "\u202f,")),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Plants, by kind and size\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "capitals in the header": CLEAN.replace("kind", "Kind"),
    "true minus": CLEAN.replace("-", "\u2212"),
    "decomposed accent": CLEAN.replace("è", "e\u0300", 1),
    "index": each_line(lambda i, line: f"{i or ''},{line}"),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_other_forms_read_the_same(read, form):
    assert read(AS_PEOPLE_SAVE_IT[form]).fingerprint == read(CLEAN).fingerprint


def test_options_read_the_same(read, monkeypatch):
    expected = read(CLEAN).fingerprint
    assert read(CLEAN.partition("\n")[2], -1).fingerprint == expected
    assert read(CLEAN.encode("cp1252"), encoding="cp1252").fingerprint == expected
    assert read(each_line(lambda _, line: line + ",note"), ignore="note").fingerprint == expected
    monkeypatch.setattr(mapped, "MEMORY_LIMIT", 0)
    monkeypatch.setattr(mapped, "CHUNK_BYTES", 600)
    large = read(CLEAN)
    assert large.mapped_keys
    assert large.fingerprint == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",1,crème", "column 'size' is missing"),
        ("1,NaN,crème", "column 'mass' is missing"),
        ("1,2,NA", "column 'kind' is missing"),
        ("1,inf,crème", "column 'mass' is 'inf', not a number"),
        ("1_0,2,crème", "column 'size' is '1_0', not a number"),
        ("1e60,2,crème", "too large"),
        ('"1,5",2,crème', "decimal mark is '.'"),
        ("1,2", "expected 3 cells, found 2"),
        ("1,5,2,crème", "expected 3 cells, found 4"),
        ('1,2,"crème', "quote"),
        ("1,2,Crème.", "looks like 'crème'"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, message):
    lines = CLEAN.splitlines()
    with pytest.raises(LowbitError, match=f"plants.csv, line 6: .*{message}"):
        read("\n".join([*lines[:4], "", row, *lines[4:]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("size,kind\n", "no rows"),
        (CLEAN.replace("kind", "sort"), "'size', 'mass', 'sort'"),
        (CLEAN.replace("mass", "size"), "2 columns named 'size'"),
        (CLEAN.encode("utf-16"), "encoding="),
    ],
)
def test_a_bad_file_is_named(read, text, message):
    with pytest.raises(LowbitError, match=f"plants.csv.*{message}"):
        read(text)


def test_an_ambiguous_number_needs_the_decimal_mark(read):
    text = "a;kind\n" + "1.234;x\n1.234;y\n" * 10
    with pytest.raises(LowbitError, match=r"line 2.*decimal="):
        read(text)
    assert read(text, decimal=",").val.x[0, 0] == 1234
    assert read(text, decimal=".").val.x[0, 0] == np.float32(1.234)


def test_labels_that_are_numbers_or_look_missing(read):
    assert read("a,kind\n" + "1,10\n1,9.0\n1,9\n" * 9).classes == ("9", "10")
    assert read("a,kind\n" + "1,NA\n1,EU\n" * 9, classes=["NA", "EU"]).classes == ("NA", "EU")


def test_a_given_file_is_matched_by_column_name_and_shares_no_group(read, tmp_path):
    text = each_line(lambda i, line: f"{line},{i // 2 if i else 'plot'}")
    (tmp_path / "test.csv").write_text("kind;plot;mass;size\nblue flag;77;2,5;1\n")
    found = read(text, groups="plot", test=tmp_path / "test.csv")
    assert found.test.x.tolist() == [[1, 2.5]]
    (tmp_path / "test.csv").write_text("kind;plot;mass;size\nblue flag;3;2,5;1\n")
    with pytest.raises(LowbitError, match="group '3' is in both"):
        read(text, groups="plot", test=tmp_path / "test.csv")


@settings(derandomize=True)
@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_read_back(value, marks):
    text = f"{value:,.4f}".translate(str.maketrans(",.", marks))
    assert spelling.numbers([text], marks[1]) == [float(f"{value:.4f}")]
    assert spelling.decimal_mark(text) == marks[1]
