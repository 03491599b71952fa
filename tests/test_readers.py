"""Files as people save them."""

import csv
import gzip
import io
import zipfile

import duckdb
import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kiii_torch.readers import formats
from kiii_torch.readers.formats import Format
from kiii_torch.readers.images import read_image
from kiii_torch.readers.matching import read_like
from kiii_torch.readers.tables import read_table
from kiii_torch.readers.training import Choices, read_training

CLEAN = "width,height,kind\n1.5,2,007\n-3,4e1,007\n5,6.25,1.10\n7,8,1.10\n"
BODY = CLEAN.split("\n", 1)[1]
SEMICOLONS = CLEAN.replace(",", ";").replace(".5", ",5").replace(".2", ",2").replace("1.10", "x")
X, Y = [[1.5, 2], [-3, 40], [5, 6.25], [7, 8]], ["007", "007", "1.10", "1.10"]


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "data[1].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def read(path, **flags):
    return read_training(path, Format(**flags), Choices(), [])


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


CELLS = [["width", "height", "kind"], *([*x, y] for x, y in zip(X, Y))]
FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "byte order mark": "\ufeff" + BODY,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a doubled tab": CLEAN.replace(",", "\t").replace("\t8", "\t\t8"),
    "spaces around commas": CLEAN.replace(",", " , "),
    "aligned": CLEAN.replace(",", "   "),
    "aligned by NumPy": "# from the first of the two rigs\n# " + CLEAN.replace(",", " "),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "a mark at the end of each row": "width,height,kind\n" + BODY.replace("\n", ",;\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "a title": "Measurements of May\n\n" + CLEAN,
    "a title with a comma": "Measurements, in cm\n" + CLEAN.replace(",", ";"),
    "a padded title": "Measurements,,\n,,\n" + CLEAN,
    "settings above": "Device,X1\nOperator,Ann\n\n" + CLEAN,
    "units": CLEAN.replace("kind\n", "kind\ncm,cm,\n"),
    "a total": CLEAN + "10.5,56.25,Total\n",
    "the header again": CLEAN.replace("5,6", "width,height,kind\n5,6"),
    "a pandas index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())),
    "R's row names": "".join(f'"{i}",' * (i > 0) + f"{r}\n" for i, r in enumerate(CLEAN.split())),
    "a typographic minus": CLEAN.replace("-", "\u2212"),
    "Windows-1252": CLEAN.replace("width", "größe").encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "a workbook": workbook(cover=[["Results"]], data=[["May"], [], *CELLS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_table_in_other_forms(write, form):
    samples = read(write(FORMS[form]))
    assert samples.X.tolist() == X
    assert samples.y.tolist() == Y


def test_parquet(tmp_path):
    values = ", ".join(f"({a}, {b}, '{label}')" for (a, b), label in zip(X, Y))
    table = duckdb.sql(f'FROM (VALUES {values}) AS t("400", "410", kind)')
    table.write_parquet(str(path := tmp_path / "table.parquet"))
    samples = read(path)
    assert (samples.X.tolist(), samples.y.tolist()) == (X, Y)
    assert samples.schema["names"] == ["400", "410"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (SEMICOLONS, {}),
        (SEMICOLONS.replace(";", "\t").split("\n", 1)[1], {}),
        (SEMICOLONS.replace(";", "  "), {}),
        (SEMICOLONS, {"decimal": ",", "delimiter": ";"}),
        (CLEAN.replace(",", "::"), {"delimiter": "::"}),
        (CLEAN.replace(",", "  "), {"delimiter": "whitespace"}),
        (CLEAN.replace("width", "ширина").encode("koi8-r"), {"encoding": "koi8-r"}),
        (CLEAN.replace("width,height", "400,410"), {"header": True}),
        (workbook(old=[[1, 2]] * 4, new=CELLS), {"sheet": "new"}),
    ],
    ids=range(9),
)
def test_decimal_commas_and_flags(write, content, flags):
    assert read(write(content), **flags).X.tolist() == X


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["1.234,5", "2,5"], "", [1234.5, 2.5]),
        (["1,234.5", "2.5"], "", [1234.5, 2.5]),
        (["1,234", "5,678"], ",", [1.234, 5.678]),
        (["1,234", "5,678"], ".", [1234, 5678]),
        (["1,234", "5,678"], "", [np.nan, np.nan]),
        (["1.234", "5,67"], "", [np.nan, 5.67]),
        (["2023_01", "1e999"], "", [np.nan, np.nan]),
    ],
)
def test_a_number_is_read_only_where_one_reading_fits(write, cells, decimal, values):
    path = write("a;b\n" + "".join(f"{cell};1\n" for cell in cells))
    table = read_table(path, Format(decimal=decimal, header=True), [])
    np.testing.assert_array_equal(table.columns[0].values, values)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("0,1,2\n5.1,3.5,1.4\n4.9,3.0,1.4\n", 2),
        (",0,1\n0,5.1,3.5\n1,4.9,3.0\n", 2),
        ("0,1,2\n3,4,5\n6,7,8\n", 3),
        ("colour,size\nred,big\nred,small\nblue,big\n", 3),
        ("red,big\nred,small\nblue,big\n", 3),
    ],
)
def test_headers_that_look_like_data(write, text, count):
    assert len(read_table(write(text), Format(), [])) == count


MISTAKES = [
    (CLEAN.replace("6.25", ""), r"row 3 \(line 4\), column 'height': the cell is empty"),
    (CLEAN.replace("6.25", "nan").replace("-3", "?"), "1 in 'width', 1 in 'height'"),
    (CLEAN.replace("6.25", "6,25"), r"row 3 \(line 4\) has more than the 3 cells"),
    (CLEAN.replace("-3", '"-3').replace("7,8", '"7,8'), "line 3 has a quote that is not closed"),
    (BODY.replace("1.5", "oops"), "row 1 has 'oops' in column 1"),
    (CLEAN.replace(",", ";").replace("6.25", "6,250"), "--decimal ','"),
    (CLEAN.replace("width,height", "400,410") + BODY, "--header true"),
    (CLEAN.replace("height", "width"), "2 columns called 'width'"),
    ("width,height,kind\n", "no rows"),
    ("", "empty"),
    ("@problemName Waves\n@data\n1,2:slow\n", "sktime .ts file.*numpy.savez"),
    ("% Iris\n@RELATION iris\n", "ARFF file.*loadarff"),
    ("1 1:-0.2 2:1.04\n2 1:2.5 3:3.5\n", "libsvm file.*load_svmlight_file"),
    ('[{"a": 1}]', "JSON.*as CSV"),
    (b"\xd0\xcf\x11\xe0" + bytes(60), r"\(.xls\)"),
    (FORMS["gzip"][:-9], "damaged or incomplete"),
    (FORMS["a workbook"][:-99], "damaged or incomplete"),
    (b"PAR1\x15\0", "damaged or incomplete Parquet"),
    (bytes(range(256)) * 9, "not a table in a known format"),
]


@pytest.mark.parametrize(("content", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_what_is_wrong_or_ambiguous_is_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


def test_a_file_that_unpacks_past_the_limit_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "UNPACKED_BYTES", 100_000)
    with zipfile.ZipFile(book := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 10**6)
    ragged = "a,b\n" + "1,2\n" * 1000 + "," * 1000 + "1\n"
    for content in (gzip.compress(b"1,2\n" * 10**6), book.getvalue(), ragged):
        with pytest.raises(ValueError, match="more than the limit"):
            read(write(content))
    np.savez_compressed(tmp_path / "a.npz", X=np.zeros((1000, 1000)))
    duckdb.sql("SELECT 0 FROM range(1000000)").write_parquet(str(tmp_path / "a.parquet"))
    for name in ("a.npz", "a.parquet"):
        with pytest.raises(ValueError, match="more than the limit"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "note,HEIGHT, Width\na,2,1.5\nb,40,-3\nc,6.25,5\nd,8,7\n",
        BODY,
        "1.5,2\n-3,40\n5,6.25\n7,8\n",
    ],
)
def test_new_columns_are_matched_by_name_or_else_by_position(write, text):
    schema = read(write(CLEAN)).schema | {"features": 2}
    assert read_like(write(text), Format(), schema, []).X.tolist() == X
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'height'"):
        read_like(write("width,depth\n1,2\n"), Format(), schema, [])


NUMBERS = st.floats(allow_nan=False, allow_infinity=False).map(lambda x: f"{x:.17e}")
TEXTS = st.text("abé€' \",;|\t#1_", max_size=6) | st.text("ab'\"\n", max_size=4)
WORDS = TEXTS.map(lambda text: f"w{text}s")


@settings(max_examples=200)
@given(
    st.data(),
    st.permutations([NUMBERS, NUMBERS, WORDS, WORDS]),
    st.sampled_from(",;\t| "),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "A title\n\n"]),
    st.booleans(),
)
def test_a_random_table_in_a_random_dialect_reads_back(
    tmp_path_factory, data, kinds, delimiter, decimal, quoting, ending, encoding, title, packed
):
    rows = data.draw(st.lists(st.tuples(*kinds), min_size=3, max_size=8))
    if delimiter == " ":  # Aligned text has a row on each line, and tabs separate too.
        rows = [[cell.replace("\t", "").replace("\n", "") for cell in row] for row in rows]
    typed = [[cell.replace(".", decimal) for cell in row] for row in rows]
    writer = csv.writer(
        text := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=ending
    )
    writer.writerows([["p", "q", "r", "s"], *typed])
    content = (title + text.getvalue()).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_bytes(gzip.compress(content) if packed else content)

    table = read_table(path, Format(), [])
    assert [column.name for column in table.columns] == ["p", "q", "r", "s"]
    for index, (column, kind) in enumerate(zip(table.columns, kinds)):
        assert column.cells() == [row[index] for row in typed]
        if kind is NUMBERS:
            assert column.values.tolist() == [float(row[index]) for row in rows]


def test_an_npz_is_cut_to_its_lengths_and_never_unpickled(tmp_path):
    path = tmp_path / "series.npz"
    np.savez(path, X=np.ones((3, 5, 3)), y=[0, np.nan, 1], lengths=[5, 1, 2])
    assert [one.shape for one in read(path).X] == [(5, 3), (2, 3)]
    np.savez(path, X=np.ones((1, 3)), y=np.array([{}]))
    with pytest.raises(ValueError, match="plain arrays"):
        read(path)


@pytest.mark.parametrize(("ink", "expected"), [(255, [0, 1]), (0, [1, 0])])
def test_a_drawing_on_a_transparent_background_stays_visible(tmp_path, ink, expected):
    Image.fromarray(np.array([[[ink, 0], [ink, 255]]], "uint8")).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", grey=True)[0, 0].tolist() == expected


def test_an_array_of_the_exact_name_wins_over_one_in_another_case(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, y=[0, 0, 1, 1], x=np.ones((4, 3)), Y=np.eye(4))
    samples = read(tmp_path / "a.npz")
    assert (samples.X.tolist(), samples.y.tolist()) == (X, [0, 0, 1, 1])
    np.savez(tmp_path / "a.npz", x=X, Y=["é".encode(), "é".encode(), b"b", b"b"])
    assert read(tmp_path / "a.npz").y.tolist() == ["é", "é", "b", "b"]


@pytest.mark.parametrize("lengths", [[0, 2], [1, 4], [1.5, 2], [np.nan, 2], ["1", "2"]])
def test_wrong_lengths_are_refused(tmp_path, lengths):
    np.savez(tmp_path / "a.npz", X=np.ones((2, 3, 1)), y=[0, 1], lengths=lengths)
    with pytest.raises(ValueError, match="whole numbers from 1 to 3"):
        read(tmp_path / "a.npz")


def test_an_array_of_colour_images_becomes_grey_as_image_files_do(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype="uint8")
    expected = [np.asarray(Image.fromarray(image).convert("L")).ravel() for image in pixels]
    for images in (pixels, np.moveaxis(pixels, 3, 1)):
        np.savez(tmp_path / "a.npz", X=images, y=[0, 1])
        np.testing.assert_allclose(read(tmp_path / "a.npz").X, expected, atol=0.51)


@pytest.mark.parametrize(("error", "rows"), [(0, 12), (1, 13)])
def test_an_unlabelled_last_row_is_skipped_only_if_it_holds_the_sums(write, error, rows):
    values = np.random.default_rng(0).uniform(1, 2, (12, 2)).round(2)
    lines = [f"{a:.2f},{b:.2f}\n" for a, b in (*values, values.sum(0) + np.array([0, error]))]
    assert len(read_table(write("a,b\n" + "".join(lines)), Format(), [])) == rows


def test_a_workbook_that_understates_its_size_is_read_whole(write):
    source, book = zipfile.ZipFile(io.BytesIO(workbook(data=CELLS))), io.BytesIO()
    assert b'"A1:C5"' in source.read("xl/worksheets/sheet1.xml")
    with zipfile.ZipFile(book, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b'"A1:C5"', b'"A1:C3"'))
    assert read(write(book.getvalue())).X.tolist() == X
