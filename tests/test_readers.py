"""Files as people save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiii_torch.readers.samples import read_labelled, read_like
from kiii_torch.readers.tables import Format

CLEAN = "width,height,kind\n1.5,2,007\n-3,4e1,007\n5,6.25,1.10\n7,8,1.10\n"
BODY = CLEAN.split("\n", 1)[1]
X, Y = [[1.5, 2], [-3, 40], [5, 6.25], [7, 8]], ["007", "007", "1.10", "1.10"]


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "data[1].csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CLEAN, {}),
        (BODY, {}),
        ("\ufeff" + BODY, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", "\n\n,,\n"), {}),
        ("Measurements of May\n\n" + CLEAN, {}),
        ("Measurements, in cm\n" + CLEAN.replace(",", ";"), {}),
        ("Measurements,,\n,,\n" + CLEAN, {}),
        ("".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())), {}),
        (CLEAN.replace(",", "   "), {"delimiter": "whitespace"}),
        (CLEAN.replace(",", ";").replace(".5", ",5").replace(".2", ",2"), {"decimal": ","}),
        (CLEAN.replace("width", "größe"), {"encoding": "cp1252"}),
        (CLEAN.replace("width,height", "400,410"), {"header": True}),
    ],
)
def test_the_same_table_in_other_forms(write, text, flags):
    samples = read_labelled(write(text, flags.get("encoding", "utf-8")), Format(**flags), "", "")
    assert samples.X.tolist() == X
    assert samples.y.tolist() == Y


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("6.25", ""), "row 3 under the header, column 'height': the cell is empty"),
        (CLEAN.replace("6.25", "nan"), "row 3 under the header, column 'height': 'nan'"),
        (CLEAN.replace("1.5,2,007", "1.5,2"), "row 1 under the header, column 'kind'"),
        (BODY.replace("1.5,2,007", "1.5,2"), "row 1, column '3': the cell is empty"),
        (BODY.replace("1.5", "oops"), "row 1 has 'oops' in column 1"),
        (CLEAN.replace(",", ";").replace(".5", ",5"), "--decimal ','"),
        (BODY.replace(",", "   "), "--delimiter whitespace"),
        ("".join(f"name,{line}\n" for line in CLEAN.split()), "--ignore 1"),
        (CLEAN.replace("width,height", "400,410") + BODY, "--header true"),
        (CLEAN.replace("height", "width"), "2 columns called 'width'"),
        (CLEAN.replace("width", "größe"), "--encoding"),
        ("width,height,kind\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_labelled(write(text, "cp1252"), Format(), "", "")


@pytest.mark.parametrize(
    "text",
    [
        "note,HEIGHT, Width\na,2,1.5\nb,40,-3\nc,6.25,5\nd,8,7\n",
        BODY,
        "1.5,2\n-3,40\n5,6.25\n7,8\n",
    ],
)
def test_new_columns_are_matched_by_name_or_else_by_position(write, text):
    layout = read_labelled(write(CLEAN), Format(), "Kind", "").layout | {"features": 2}
    assert read_like(write(text), Format(), layout).X.tolist() == X
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'height'"):
        read_like(write("width,depth\n1,2\n"), Format(), layout)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=8))
def test_numbers_keep_every_digit(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "digits.csv"
    path.write_text("a,b\n" + "".join(f"{value!r},x\n" for value in values))
    assert read_labelled(path, Format(), "", "").X[:, 0].tolist() == values


def test_an_npz_is_cut_to_its_lengths_and_never_unpickled(tmp_path):
    path = tmp_path / "series.npz"
    np.savez(path, X=np.ones((2, 5, 3)), y=[0, 1], lengths=[5, 2])
    assert [one.shape for one in read_labelled(path, Format(), "", "").X] == [(5, 3), (2, 3)]
    np.savez(path, X=np.ones((1, 3)), y=np.array([{}]))
    with pytest.raises(ValueError, match="plain arrays"):
        read_labelled(path, Format(), "", "")
