import gzip
import io

import numpy as np
import pandas as pd
import pytest

from accel.cli.console import as_flag
from accel.data import Codec, DataWarning, ReadOptions, read, read_for
from accel.errors import DataError, spelling

ROWS = [
    f"{n * 7 % 11}.5,{1000 + n * n}.25,{['red', 'dark blue'][n % 2]},{['zebra', 'ant'][n % 3 > 0]}"
    for n in range(12)
]
BODY = "\n".join(ROWS) + "\n"
CLEAN = "a,b,colour,kind\n" + BODY


def fitted(path, **options):
    dataset = read(path, ReadOptions(**options))
    codec = Codec.fit(dataset, ReadOptions(**options))
    return codec, codec.encode(dataset)


SPELLINGS = {
    "no header": BODY,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "decimal comma, no header": BODY.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "   ").replace("dark blue", '"dark blue"'),
    "title": "Survey of 2024,,,\nMade by,us,,\n,,,\n" + CLEAN,
    "remark": "# from the field\n" + CLEAN,
    "stated separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "empty rows": CLEAN.replace("ant\n", "ant\n,,,\n\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator, no header": BODY.replace("\n", ",\n"),
    "one label in capitals": CLEAN.replace("zebra", "ZEBRA", 1),
    "one label with a full stop": CLEAN.replace("zebra", "zebra.", 1),
    "thousands": CLEAN.replace("1000.25", '"1,000.25"'),
}


@pytest.mark.parametrize("form", SPELLINGS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved, form):
    codec, expected = fitted(saved(CLEAN))
    path = saved(SPELLINGS[form], "other.csv")
    assert fitted(path)[1].fingerprint() == expected.fingerprint()
    scored = codec.encode(read_for(codec, [path], need_targets=True))
    assert scored.fingerprint() == expected.fingerprint()


def test_a_column_may_be_named_after_one_of_its_labels(saved):
    rows = "".join(f"{n}.5,{n * n}.5,{('alive', 'dead')[n % 2]}\n" for n in range(12))
    codec, coded = fitted(saved("age,weight,dead\n" + rows))
    assert (codec.target_names, len(coded)) == (("dead",), 12)


def test_other_formats_read_as_the_csv(saved, tmp_path, monkeypatch):
    expected = fitted(saved(CLEAN))[1].fingerprint()
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["a survey"]}).to_excel(book, sheet_name="Read me", index=False)
        frame.to_excel(book, index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    packed = saved(gzip.compress(CLEAN.encode()), "t.CSV.gz")
    for source in (tmp_path / "t.parquet", tmp_path / "t.xlsx", packed, "-"):
        assert fitted(source)[1].fingerprint() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1004.25", "oops"), "line 4, column 'b': 'oops' is not a number"),
        (BODY.replace("1004.25", "oops"), "line 3, column 2: 'oops'"),
        (BODY.replace("1000.25", "oops"), "line 1, column 2.*`header=False`"),
        (CLEAN.replace("1004.25", "-inf"), "line 4, column 'b': infinity"),
        (CLEAN.replace("1004.25,", ""), "line 4: 3 fields"),
        (CLEAN.replace("ant", '"ant', 1), "line 3.*quotation"),
        (CLEAN + "Total,1,,\n", "line 14.*totals"),
        (CLEAN.replace("a,b", "a,a"), "2 columns named 'a'"),
        ("a;b\n1,234;5\n2,345;6\n", "line 2.*`decimal=','`"),
        ("0,1,2\n0.5,0.1,0.7\n0.2,0.3,0.4\n", "line 1.*`header=True`"),
        ("level\n1,5\n2,25\n", "one number or two"),
        ("id,y\n1,a\n2,a\n3,b\n", "no input column .id: a row counter"),
        ("a,b\n", "no rows"),
        ("a,b\n1,\n2,\n", "every target"),
        ("", "empty"),
        (CLEAN.replace("red", "rosé").encode("cp1252"), "`encoding`"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(DataError, match=message):
        fitted(saved(content))


def test_options_settle_an_ambiguous_file(saved):
    path = saved("é;b\n1,234;5\n1,236;6\n".encode("cp1252"))
    assert fitted(path, decimal=",", encoding="cp1252")[0].columns[0].offset == pytest.approx(1.235)
    assert fitted(path, decimal=".", encoding="cp1252")[0].columns[0].offset == 1235


def test_a_recurring_word_among_few_numbers_makes_categories(saved):
    codec, rows = fitted(saved("5more,a\n2,b\n3,a\n4,b\n" * 5))
    assert codec.columns[0].categories == ("2", "3", "4", "5more")
    assert len(rows) == 20
    assert codec.encode(read_for(codec, [saved("3\n")])).x.tolist() == [[0, 1, 0, 0]]


def test_counters_and_names_are_left_out_and_said_to_be(saved):
    text = "".join(f"{n + 1},p{n}q,{n % 7}.5,{'ab'[n > 9]}\n" for n in range(20))
    codec, _ = fitted(saved(text))
    assert codec.input_names == ("column 3",)
    assert "column 1: left out (a row counter)" in codec.describe()
    for row in ("99,new,2.5,a", "99,new,2.5", "2.5"):
        x = codec.encode(read_for(codec, [saved(row)])).x
        assert codec.decode_inputs(x)[0, 0] == pytest.approx(2.5)


def test_a_counter_that_is_the_only_input_is_kept(saved):
    codec, _ = fitted(saved("".join(f"{n},{n * n / 3}\n" for n in range(30))))
    assert codec.input_names == ("column 1",)
    assert codec.targets[0].kind == "number"


@pytest.mark.parametrize("text", ["0 0 0\n0 1 1\n1 0 1\n1 1 0\n", "1,1,0\n0,1,1\n1,0,1\n0,0,0"])
def test_xor_is_four_rows_of_two_classes(saved, text):
    codec, rows = fitted(saved(text))
    assert rows.x.shape == (4, 2)
    assert codec.decode(rows.y).tolist() == [0, 1, 1, 0]


def test_columns_are_matched_by_name(saved):
    codec, rows = fitted(saved(CLEAN))
    moved = read_for(codec, [saved("extra,Colour,b,a\nx,red,1000.25,0.5\n")])
    assert not moved.has_targets
    np.testing.assert_array_equal(codec.encode(moved).x, rows.x[:1])
    with pytest.raises(DataError, match="no column 'b'"):
        read_for(codec, [saved("a,colour,c\n1,red,2\n")])
    with pytest.raises(DataError, match="no column 'kind'"):
        read_for(codec, [saved("a,b,colour\n1,2,red\n")], need_targets=True)


def test_what_training_never_saw_is_reported(saved):
    codec, _ = fitted(saved(CLEAN))
    with pytest.warns(DataWarning, match="line 1.*'green'"):
        assert not codec.encode(read_for(codec, [saved("1,2,green\n")])).x[0, 2:].any()
    with pytest.raises(DataError, match=r"line 1.*'cat'"):
        codec.encode(read_for(codec, [saved("1,2,red,cat\n")], need_targets=True))
    with pytest.raises(DataError, match="line 2, column 'a': 'oops'"):
        codec.encode(read_for(codec, [saved("1,2,red\noops,2,red\n")]))


def test_a_row_without_a_target_is_kept_and_counted(saved):
    path = saved(CLEAN.replace("zebra", "?", 1))
    assert "no target in 1 row" in read(path).notes[0]
    assert np.isnan(fitted(path)[1].y).all(axis=1).tolist() == [True] + [False] * 11


def test_a_first_row_that_is_mostly_missing_is_not_a_title(saved):
    assert len(read(saved("red,,\nblue,1.5,a\nred,2.5,b\n"))) == 3


def test_options_give_columns_their_roles(saved):
    codec, rows = fitted(saved(CLEAN), target=("2", "KIND"), weight="a")
    assert codec.input_names == ("colour",)
    assert rows.weight[:2].tolist() == [0.5, 7.5]
    assert codec.decode(rows.y)[0].tolist() == [pytest.approx(1000.25), "zebra"]
    codec, rows = fitted(saved(CLEAN), labelled=False, ignore=("b",), categorical=(1,))
    assert rows.y is None
    assert codec.decode_inputs(rows.x)[0].tolist() == [0.5, "red", "zebra"]


@pytest.mark.parametrize(
    ("name", "shape", "outputs"),
    [
        ("tables/iris.csv", (150, 4), 3),
        ("tables/car.data", (1728, 21), 4),
        ("tables/car-374.data", (374, 21), 4),
        ("tables/breast-cancer-wisconsin.csv", (699, 10), 2),
        ("tables/winequality-red.csv", (1599, 11), 6),
        ("fann/building.train", (2104, 14), 3),
        ("fann/diabetes.test", (384, 8), 2),
        ("fann/parity8.train", (256, 8), 2),
        ("fann/thyroid.train", (3600, 21), 3),
        ("fann/two-spiral.train", (193, 2), 2),
    ],
)
def test_public_files_read_whole(data_folder, name, shape, outputs):
    codec, rows = fitted(data_folder / name)
    assert ((len(rows), *codec.narrowed(read(data_folder / name)).input_shape), codec.outputs) == (
        shape,
        outputs,
    )
    assert codec.encode(read_for(codec, [data_folder / name])).fingerprint() == rows.fingerprint()


def test_each_front_end_spells_the_settings_in_a_message(saved):
    path = saved("level\n1,5\n2,25\n")
    with pytest.raises(DataError, match="give `separator=';'` for one"):
        read(path)
    with spelling(as_flag), pytest.raises(DataError, match="give --separator ';' for one"):
        read(path)


def test_a_codec_stores_plain_reasons_and_spells_them_when_described(saved):
    with spelling(as_flag):
        codec, _ = fitted(saved(CLEAN), ignore=("a",), target=("kind",), labelled=False)
        assert codec.describe()[-2:] == ["a: left out (--ignore)", "kind: left out (--target)"]
    assert codec.to_json()["left_out"] == [["a", "ignored"], ["kind", "unused target"]]
    assert codec.describe()[-2:] == ["a: left out (`ignore`)", "kind: left out (`target`)"]


def test_a_lone_name_or_number_is_one_column(saved):
    options = ReadOptions(target="kind", ignore=["a", 2], categorical=np.int64(3))
    assert options == ReadOptions(target=("kind",), ignore=("a", 2), categorical=(3,))
    codec, _ = fitted(saved(CLEAN), target="colour", ignore="kind", categorical=1)
    assert codec.target_names == ("colour",)
    assert [(c.name, c.kind) for c in codec.columns] == [("a", "category"), ("b", "number")]
