import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlcl_fast.data import sheets
from nlcl_fast.data.columns import Columns
from nlcl_fast.data.form import Form
from nlcl_fast.data.sources import open_labelled, open_unlabelled
from nlcl_fast.data.spreadsheet_text import guarded, unguarded
from nlcl_fast.errors import InputError
from tests.data.helpers import labels_of, samples_of


@pytest.fixture(params=[1, 1000], ids=["row by row", "whole"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_rows_at_once", lambda _: request.param)

    def read(text, name="data.csv", **columns):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_labelled(tmp_path / name, Columns(**columns))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,2,owl\n-3,4e1,fox\n",
        "\ufeffA, B , LABEL\r\n1.5, 2 , owl \r\n-3,40,fox",
        "Survey of 2026\n\nlabel;a;b\n\nowl;1,5;2\n;;\nfox;-3;40,0\n  \n",
        "sep=\t\na\tb\tlabel\t\n1.5\t2\towl\t\n-3\t40\tfox\t\n",
        '"a"|"b"|"label"\r"1.5"|"2"|"owl"\r"-3"|"40"|"fox"\r',
        ",a,b,label,true_label\n0,1.5,2,owl,owl\n1,-3,40,fox,owl\n",
        "ID,a,b,label\n0,1.5,2,owl,\n1,-3,40,fox,\n",
    ],
)
def test_a_table_as_people_save_it(table, text):
    part = table(text)
    assert (samples_of(part).tolist(), labels_of(part)) == ([[1.5, 2], [-3, 40]], ["owl", "fox"])
    assert (part.samples.columns, part.samples.items(part.rows)) == (("a", "b"), ["0", "1"])


def test_truth_values_beside_decimal_commas_and_an_empty_row(table):
    assert samples_of(table("a;b;label\n1,5;True;owl\n;;\n2;False;fox\n")).tolist() == [[1.5, 1], [2, 0]]


def test_truth_values_with_spaces_and_among_numbers(table):
    assert samples_of(table("a,label\nTrue ,owl\nFALSE ,fox\n1,owl\n")).tolist() == [[1], [0], [1]]


def test_lines_and_cells_beyond_the_csv_modules_limit(table):
    header, cells = ";".join(f"feature {n}" for n in range(500)), f"2.{'0' * 300};" * 500
    assert samples_of(table(f"{header};label\n{cells}owl\n")).tolist() == [[2] * 500]
    assert samples_of(table(f"a,note,label\n1,{'x' * 200_000},owl\n", ignored=("note",))).tolist() == [[1]]


def test_too_many_features_are_refused_before_any_row_is_read(table):
    with pytest.raises(InputError, match="1 to 100,000 features, not 100,001"):
        table(",".join(f"x{n}" for n in range(100_001)) + ',label\n"')


def test_labels_that_look_like_missing_values(table):
    text = "Path,Label\n" + "".join(f"a.png,{label}\n" for label in ("NA", "nan", "None", "007", "7"))
    assert labels_of(table(text)) == ["NA", "nan", "None", "007", "7"]
    with pytest.raises(InputError, match="line 7: the label is empty"):
        table(text + "a.png,\n")


def test_flags_name_other_columns(table, tmp_path):
    part = table("file,Kind,note\nsub\\a.png,owl,x\n", label="kind", path="FILE")
    faults = part.samples.read(part.rows, Form(shape=(3, 1, 1), dtype="uint8"))[1]
    assert faults == {0: f"{tmp_path}/data.csv, line 2: {tmp_path}/sub/a.png: No such file or directory"}
    assert samples_of(table("a,note,label\n1,x,owl\n", ignored=("Note",))).tolist() == [[1]]


def test_json_lines(table):
    records = [{"Embedding": [1, 2.5], "label": 7, "id": "p"}, {"label": 1e6, "embedding": [3, 4], "id": "q"}]
    part = table("\n\n".join(map(json.dumps, records)), "data.jsonl")
    assert (samples_of(part).tolist(), repr(labels_of(part))) == ([[1, 2.5], [3, 4]], "[7, 1000000]")
    assert part.samples.items(part.rows) == ["p", "q"]


def test_spaces_around_text_in_json_lines_do_not_matter(table):
    records = [{"a": 1, "label": " owl ", "id": "p "}, {"a": 2, "label": "owl", "id": "q"}]
    part = table("\n".join(map(json.dumps, records)), "data.jsonl")
    assert (labels_of(part), part.samples.items(part.rows)) == (["owl", "owl"], ["p", "q"])


def test_json_lines_whose_types_vary(table):
    records = [{"a": True, "b": "2.5", "label": 2**60 + 1}, {"a": 3, "b": 4, "label": 2.0}]
    part = table("\n".join(map(json.dumps, records)), "data.jsonl")
    assert (samples_of(part).tolist(), labels_of(part)) == ([[1, 2.5], [3, 4]], [2**60 + 1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label\n\n", "has a header but no rows"),
        ("Title\na,kind\n1,owl\n", "no column 'label', only 'a', 'kind'; .* --label-column"),
        ("a,A,label\n1,2,owl\n", "two columns named 'a'"),
        ("a,,label\n1,2,owl\n", "line 2: column 2 has a value, but no name"),
        ('{"a": [1], "label": 1}\n' * 50 + '{"a": [1, 2], "label": 1}', "line 51: 'a' is longer"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), "holds measurements such as 0.5"),
        ("label\nowl\n", "neither a column 'path' nor any features"),
        ("a,label\n1,owl\n\n,fox\n", "line 4, column 'a': it is empty"),
        ("a,label\n1,owl\nx.png,fox\n", "line 3, column 'a': 'x.png' is not a plain, finite number"),
        ("a,label\n1,owl\ninf,fox\n", "line 3, column 'a': 'inf'"),
        ("a;label\n1,234;owl\n", "line 2, column 'a': '1,234'"),
        ("a;label\n1,5;owl\n1.234;fox\n", "line 3, column 'a': '1.234'"),
        ("a,label\n1,owl\n2,5,fox\n", "line 3: it has more cells than the header"),
        ("a,label\n2,5,fox,x,y\n1,owl\n", "line 2: it has more cells than the header"),
        ("a,label\n2,owl,,x\n1,owl\n", "line 2: it has more cells than the header"),
        pytest.param("Title\na,label\n" + "1,owl\n" * 300 + "2,fox,,,x\n", "line 303: it has more cells", id="late"),
        ('a,label\n1,"owl\n', "not a readable CSV file"),
        ("a,label\n1,caf\xe9\n".encode("latin-1"), "not UTF-8"),
        ('{"a": 1, "label": 1}\n{"a": 1,\n', "line 2: it is not JSON"),
        ('{"a": 1, "label": 1}\n{"a": 1, "label": 0.5}\n', "line 2: the label 0.5"),
        ('{"a": 1, "label": 1}\n{"a": 1, "label": "1"}\n', "mix numbers and text"),
        ('{"a": [1, 2], "label": 1}\n{"a": [1], "label": 1}\n', r"line 2, column 'a\[1\]': it is empty"),
        ('{"a": [[1, 2]], "label": 1}\n', r"line 1, column 'a\[0\]': '\[1, 2\]' is not a plain"),
    ],
)
def test_a_bad_table_is_located(table, text, message):
    with pytest.raises(InputError, match=f"data.*{message}"):
        table(text, "data.jsonl" if text[:1] == "{" else "data.csv")


def test_features_are_found_by_name_for_prediction(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("note,B,a\nx,2,1\n")
    assert open_unlabelled(path, Columns(features=("a", "b"))).examples(np.arange(1)).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="no column 'c'"):
        open_unlabelled(path, Columns(features=("a", "c")))
    path.write_text("1.5,2\n3,4\n")
    with pytest.raises(InputError, match="has no header"):
        open_unlabelled(path, Columns())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [np.arange(6.0).reshape(3, 2), np.arange(6).reshape(2, 3).T, np.ones((3, 2), ">f4")])
def test_npz(tmp_path, save, x):
    save(tmp_path / "data.npz", X=x, y=np.array([[b"owl"], [b"fox"], [b"owl"]]))
    part = open_labelled(tmp_path / "data.npz", Columns())
    assert (samples_of(part).tolist(), labels_of(part)) == (x.tolist(), ["owl", "fox", "owl"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((2, 2))}, "no array 'y', only x"),
        ({"x": np.ones((2, 2)), "y": [1]}, "x has 2 samples, but y has 1 labels"),
        ({"x": np.ones((2, 2)), "y": np.array([1, 2], object)}, "y must be saved as numbers or as text"),
        ({"x": np.ones((2, 2), object), "y": [1, 2]}, "x must be vectors or pictures of numbers"),
    ],
)
def test_a_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=f"data.npz: .*{message}"):
        open_labelled(tmp_path / "data.npz", Columns())


@given(st.text("'=+-@\t 1a.", max_size=5))
def test_guarded_text_is_no_formula_and_comes_back(text):
    assert unguarded(guarded(text)) == text
    assert not guarded(text).lstrip(" ").startswith(("=", "+", "@", "\t"))
