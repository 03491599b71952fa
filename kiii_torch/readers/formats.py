"""Rows of cells from a table in any format, or a refusal that names the format."""

import gzip
import io
import re
import sys
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree.ElementTree import ParseError

from kiii_torch.readers.cells import is_number, listed
from kiii_torch.readers.text import HEAD, Rows, find_encoding, read_text

UNPACKED_BYTES = 256_000_000  # A file of any size may unpack to this many.
ZIP = b"PK\3\4"

_AS_CSV = "Save the table as CSV, .xlsx or Parquet."
_AS_NPZ = "Load it with {}, and save it with numpy.savez(file, X=X, y=y)."
_SERIES = " Series must be (samples, time, channels)."
# The formats that are not read, each with a pattern for its first bytes, and the remedy.
_REFUSED = {
    "an aeon or sktime .ts file": (
        rb"(?mi)^@(problemname|timestamps|univariate)\s",
        _AS_NPZ.format("aeon.datasets.load_from_ts_file") + _SERIES,
    ),
    "an ARFF file": (rb"(?mi)^@relation\s", _AS_NPZ.format("scipy.io.arff.loadarff")),
    "a libsvm file": (
        rb"(?m)^[-+\d.,;]+([ \t]+(qid|[1-9]\d*|0):[-+\d.eE]+){2,}\s*$",
        _AS_NPZ.format("sklearn.datasets.load_svmlight_file") + " X must be dense.",
    ),
    "a MATLAB file": (rb"\AMATLAB \d", _AS_NPZ.format("scipy.io.loadmat")),
    "an HDF5 file": (rb"\A\x89HDF", _AS_NPZ.format("h5py")),
    "a pickle": (rb"\A\x80[\x02-\x05]", _AS_NPZ.format("pickle, if you trust it")),
    "an EDF or BDF recording": (rb"\A(0 {7}.{160}\d\d\.\d\d\.|\xffBIOSEMI)", _AS_NPZ.format("MNE")),
    "a sound file": (rb"(?s)\A(RIFF.{4}WAVE|fLaC|OggS|ID3[\0-\4])", _AS_NPZ.format("soundfile")),
    "an image": (rb"\A(\x89PNG|\xff\xd8\xff|GIF8)", "Put images in a folder for each class."),
    "a NumPy file": (rb"\A\x93NUMPY", "Give it by a name that ends in .npy, uncompressed."),
    "a model file": (rb'(?s)\A.{7}\0\{"', "Give the data here, after the model if there is one."),
    "JSON": (rb'\A(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])', _AS_CSV),
    "XML or HTML": (rb"(?i)\A(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)", _AS_CSV),
    "an old Excel (.xls) file": (rb"\A\xd0\xcf\x11\xe0", _AS_CSV),
    "an OpenDocument (.ods) file": (rb"(?s)\APK.{28}mimetypeapplication/vnd.oasis", _AS_CSV),
    "a Feather or Arrow file": (rb"\AARROW1", _AS_CSV),
    "an SQLite database": (rb"\ASQLite format", _AS_CSV),
    "an SPSS, Stata or R file": (rb"\A(\$FL[23]@|<stata_dta>|RDX\d\n|X\n\0\0)", _AS_CSV),
    "a PDF": (rb"\A%PDF-", _AS_CSV),
    "a bzip2, xz, Zstandard, 7z, RAR or tar archive": (
        rb"(?s)\A(BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ])",
        "Unpack it first.",
    ),
}
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, ParseError, KeyError)


@dataclass(frozen=True)
class Format:
    """The flags of every command that reads tables.

    Args:
        recording: The column that says which recording each row of a long table belongs to, or
            several such columns separated by commas. Each recording is then one series.
        time: The column that puts the rows in order. It is never a feature.
        delimiter: The separator, "tab" or "whitespace", if it is not detected correctly.
        decimal: The decimal mark, "." or ",", if the numbers can be read with either.
        header: Whether the first row names the columns, if that is not detected correctly.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of the sheet in a workbook. The default is the first with numbers.
    """

    recording: str | int = ""
    time: str | int = ""
    delimiter: str = ""
    decimal: str = ""
    header: bool | None = None
    encoding: str = ""
    sheet: str | int = ""

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")


def size_limit(size: int) -> int:
    """The most bytes that a file of `size` bytes may unpack to."""
    return max(UNPACKED_BYTES, 50 * size)


def check_size(unpacked: int, limit: int) -> None:
    """Raise an error if a file unpacks to more bytes than its limit."""
    if unpacked > limit:
        raise ValueError(
            f"it unpacks to more than the limit of {limit / 1e6:,.0f} MB for a file of its size. "
            "If the data is that large, save it uncompressed."
        )


def table_size(rows: int, columns: int) -> int:
    """About how many bytes the numbers, rows and columns of a table take in memory."""
    return 8 * (rows + 64) * (columns + 3)


def unzipped_size(archive: zipfile.ZipFile) -> int:
    """The bytes that an archive says it holds. `zipfile` reads no more than that."""
    return sum(member.file_size for member in archive.infolist())


def read_bytes(path: Path) -> bytes:
    """The contents of a file or a pipe, or of the standard input for "-"."""
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def read_rows(data: bytes, form: Format, notes: list[str]) -> Rows:
    """The rows of a table in text, a workbook or Parquet, any of which may be gzipped."""
    limit = size_limit(len(data))
    try:
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(io.BytesIO(data)) as file:
                check_size(file.seek(limit + 1), limit)  # Seeking unpacks and keeps nothing.
            data = gzip.decompress(data)
            check_size(table_size(data.count(b"\n"), data.count(b",", 0, data.find(b"\n"))), limit)
        for name, (pattern, remedy) in _REFUSED.items():
            if re.search(pattern, data[:16384]):
                raise ValueError(f"it is {name}, which kiii does not read as a table. {remedy}")
        if data.startswith(ZIP):
            yield from _read_workbook(data, str(form.sheet), limit, notes)
        elif data.startswith(b"PAR1\x15"):
            yield from _read_parquet(data, limit)
        else:
            yield from read_text(
                data, form.encoding or _checked_encoding(data, notes), form.delimiter
            )
    except _DAMAGE as error:
        raise ValueError(f"it is damaged or incomplete ({error}).") from error
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it is not {form.encoding} text. Check --encoding. ({error})") from error


def _checked_encoding(data: bytes, notes: list[str]) -> str:
    encoding = find_encoding(data)
    if not encoding or (encoding != "utf_16" and len(re.findall(rb"[\1-\7]", data[:4096])) > 8):
        raise ValueError(f"it is not a table in a known format. {_AS_CSV} Or name its --encoding.")
    if encoding == "cp1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name its --encoding.")
    return encoding


def _read_workbook(data: bytes, sheet: str, limit: int, notes: list[str]) -> Rows:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise ValueError("it is a ZIP archive, and not an .xlsx workbook. Unpack it first.")
        check_size(unzipped_size(archive), limit)
    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    sheets = {one.title: one for one in book.worksheets if one.sheet_state == "visible"}
    if sheet and sheet not in sheets:
        raise ValueError(f"it has no sheet {sheet!r}. It has {listed(sheets)}.")
    tables = (one for one in sheets.values() if _has_numbers(one))
    chosen = sheets[sheet] if sheet else next(tables, book.worksheets[0])
    if len(sheets) > 1 and not sheet:
        notes.append(f"Read the sheet {chosen.title!r} of {listed(sheets)}. --sheet picks another.")
    chosen.reset_dimensions()  # Some programs write a wrong size, which would cut off rows.
    for line, row in enumerate(chosen.iter_rows(values_only=True), 1):
        yield line, ["" if cell is None else str(cell).strip() for cell in row]


def _has_numbers(sheet: Any) -> bool:
    """Whether a sheet begins with several rows of numbers, as a cover sheet does not."""
    rows = sheet.iter_rows(max_row=HEAD, max_col=50, values_only=True)
    return sum(any(is_number(str(cell)) for cell in row) for row in rows) > 2


def _read_parquet(data: bytes, limit: int) -> Rows:
    import duckdb

    with (
        TemporaryDirectory() as folder,
        duckdb.connect(config={"autoinstall_known_extensions": False}) as database,
    ):
        (file := Path(folder, "table")).write_bytes(data)

        def select(expression: str) -> Any:
            return database.execute(f"SELECT {expression} FROM read_parquet(?)", [str(file)])

        try:
            database.execute("SET enable_progress_bar = false")
            names = [column[0] for column in select("*").description]
            check_size(table_size(select("count(*)").fetchone()[0], len(names)), limit)
            text = "coalesce(COLUMNS(*)::VARCHAR, '')"
            check_size(sum(filter(None, select(f"sum(strlen({text}))").fetchone())), limit)
            yield 0, names
            for line, row in enumerate(iter(select(text).fetchone, None), 1):
                yield line, [cell.replace("\0", "").strip() for cell in row]
        except duckdb.Error as error:
            raise ValueError("it is a damaged or incomplete Parquet file.") from error
