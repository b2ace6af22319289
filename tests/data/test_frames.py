import numpy as np
import pandas as pd
import pytest

from accel.data import Codec, Dataset, ReadOptions, read, read_for
from accel.errors import DataError

N = np.arange(30)
FRAME = pd.DataFrame(
    {
        "id": N + 1,
        "size": np.where(N == 4, np.nan, N * 7 % 11 + 0.5),
        "deck": N * 5 % 3,
        "colour": ["red", "blue", None] * 10,
        "share": N % 4 + 0.25,
        "kind": ["ant", "zebra"] * 15,
    }
)


@pytest.fixture
def csv(saved):
    return saved(FRAME.to_csv(index=False))


@pytest.mark.parametrize(
    "options",
    [
        ReadOptions(),
        ReadOptions(target="size", ignore="colour"),
        ReadOptions(target=["deck", "KIND"], weight="share"),
        ReadOptions(target="deck", task="regress"),
        ReadOptions(ignore="kind", categorical=3),
        ReadOptions(target="kind", labelled=False),
    ],
)
def test_a_frame_reads_as_the_same_table_in_a_file(csv, options):
    before = FRAME.copy()
    from_file, from_frame = read(csv, options), read(FRAME, options)
    codec = Codec.fit(from_file, options)
    assert Codec.fit(from_frame, options) == codec
    assert from_frame.notes == from_file.notes
    expected = codec.encode(from_file).fingerprint()
    assert codec.encode(from_frame).fingerprint() == expected
    reordered = read_for(codec, [FRAME.iloc[:, ::-1]], options, need_targets=True)
    assert codec.encode(reordered).fingerprint() == expected
    pd.testing.assert_frame_equal(FRAME, before)


def test_options_apply_to_inputs_that_come_apart_from_their_targets(csv):
    options = ReadOptions(ignore=["id", "share"], categorical="deck")
    from_file = read(csv, options)
    apart = Dataset.from_arrays(FRAME.drop(columns="kind"), FRAME[["kind"]])
    codec, expected = Codec.fit(apart, options), Codec.fit(from_file, options)
    assert [column.kind for column in codec.columns] == ["number", "category", "category"]
    assert (codec.columns, codec.left_out) == (expected.columns, expected.left_out)
    assert codec.encode(apart).fingerprint() == expected.encode(from_file).fingerprint()


@pytest.mark.parametrize("labels", [["01", "1"], ["NA", "SE"], [False, True], [2, 7]])
def test_a_frame_s_types_are_believed(labels):
    frame = pd.DataFrame({"deck": pd.Categorical(N % 3), "y": labels * 15})
    codec = Codec.fit(read(frame))
    assert codec.columns[0].categories == (0, 1, 2)
    rows = codec.encode(read_for(codec, [frame], need_targets=True))
    assert repr(codec.decode(rows.y).tolist()) == repr(labels * 15)


def test_a_frame_without_names_is_matched_by_position():
    frame = pd.DataFrame(FRAME[["size", "share", "deck"]].to_numpy())
    codec = Codec.fit(dataset := read(frame))
    assert codec.target_names == ("column 3",)
    inputs = read_for(codec, [frame.iloc[:, :2]])
    assert not inputs.has_targets
    np.testing.assert_array_equal(codec.encode(inputs).x, codec.encode(dataset).x)


def test_a_faulty_frame_is_refused_with_the_cause():
    codec = Codec.fit(read(FRAME))
    with pytest.raises(DataError, match="the data frame has no column 'kind'"):
        read_for(codec, [FRAME.drop(columns="kind")], need_targets=True)
    with pytest.raises(DataError, match="one source"):
        read_for(codec, [FRAME, FRAME])
    with pytest.raises(DataError, match="needs rows"):
        read(FRAME.head(0))
    with pytest.raises(DataError, match="row 3, column 'share': infinity"):
        read(FRAME.assign(share=np.where(N == 2, np.inf, 1.5)))
