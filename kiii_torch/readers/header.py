"""Finding a table's header among its leading rows."""

from kiii_torch.readers.cells import is_missing, is_number, normalised


def name_key(name: str) -> str:
    """A key that is equal for all spellings of a column's name, with or without a comment mark."""
    return normalised(name).lstrip("#;% ") or name


def find_header(
    head: list[list[str]], lines: list[int], header: bool | None, names: list[str]
) -> tuple[int | None, int]:
    """The index of the header, or None if there is none, and the index of the first row of data.

    Args:
        head: The leading rows that are not empty.
        lines: The line of the file that each is on.
        header: Whether there is a header, if the user has said.
        names: The columns that a model needs. A row that has all of them is the header.
    """
    width = max(map(len, head))
    head = [row + [""] * (width - len(row)) for row in head]
    body = head[len(head) // 2 :]  # These rows are taken to be data.
    used = {i for i in range(width) if any(row[i] for row in body)}
    numeric = [i for i in used if 2 * sum(is_number(row[i]) for row in body) >= len(body)]
    usual_cells = sorted(sum(map(bool, row)) for row in body)[len(body) // 2]

    def is_title(row: list[str]) -> bool:
        short = 2 * sum(map(bool, row)) <= usual_cells and not is_number(row[0])
        comment = row[0].startswith("#") and len(row[0]) > 1
        return short or (comment and not usual_cells <= sum(map(bool, row)) <= len(used))

    def is_data(row: list[str]) -> bool:
        cells = [row[i] for i in numeric if not is_missing(row[i])]
        return not is_title(row) and 2 * sum(map(is_number, cells)) >= len(cells)

    def header_score(index: int) -> tuple[int, int, int]:
        """A row scores for distinct names above the columns in use. The upper line wins a tie."""
        row = head[index]
        strays = sum(bool(cell) for i, cell in enumerate(row) if i not in used)
        return 2 * len({row[i] for i in used} - {""}) - strays, lines[index] - index, -index

    first = next((i for i, row in enumerate(head) if is_data(row)), len(head))
    if header is False:
        return None, next((i for i, row in enumerate(head) if not is_title(row)), 0)
    wanted = {name_key(name) for name in names}
    above = [i for i in range(first) if not is_title(head[i])]
    found = [i for i, row in enumerate(head[: first + 1]) if wanted <= set(map(name_key, row))]
    if wanted and found:
        above = found[:1]
    if above:
        top = max(above, key=header_score)
        if header is None and not wanted and any(is_number(head[top][i]) for i in numeric):
            _is_header(head[top], head[top + 1 :], numeric)  # This raises if it is ambiguous.
        # Rows of units, or of dashes, may lie between the names and the data.
        start = top + 1
        while start < first and not any(map(is_number, head[start])):
            start += 1
        return top, start
    if first < len(head) and (header or _is_header(head[first], head[first + 1 :], numeric)):
        return first, first + 1
    return None, min(first, len(head) - 1)


def with_row_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """The header, after an empty name if the rows begin with names that it has no cell for.

    R's write.table and pandas' to_string write tables in that way.
    """
    longer = all(len(row) == len(header) + 1 and row[-1] for row in rows)
    names = {row[0] for row in rows if not is_number(row[0]) or row[0].isdecimal()}
    ends_vary = len({row[-1] for row in rows}) > 1 or rows[0][-1].isalnum()
    return ["", *header] if longer and ends_vary and len(names) == len(rows) else header


def _is_header(row: list[str], rest: list[list[str]], numeric: list[int]) -> bool:
    """Whether a row that could be data is a header, or an error if that cannot be told."""
    if not numeric:  # In a table of words, a sample's values recur below and names do not.
        return 2 * sum(any(r[i] == cell for r in rest) for i, cell in enumerate(row)) < len(row)
    numbered = [i for i, cell in enumerate(row) if is_number(cell)]
    words = [i for i in sorted(numeric) if not (is_number(row[i]) or is_missing(row[i]))]
    cells, count = [row[i] for i in numbered], len(numbered)

    # pandas names the columns of an array 0, 1, 2 and so on. If that row were a sample, the rows
    # below it would hold single digits too.
    if any(cells == [str(n) for n in range(start, start + count)] for start in (0, 1)):
        below = [len(r[i]) == 1 for r in rest for i in numbered]
        differs = 2 * sum(below) < len(below)
        if count >= 8 or (differs and (count >= 3 or words or not row[0])):
            return True
        if differs and cells == ["0", "1"]:
            raise _ambiguous("numbers its columns 0 and 1")
    if words and rest:
        raise _ambiguous(f"has {row[words[0]]!r} in column {words[0] + 1}, and numbers in others")
    return False


def _ambiguous(reason: str) -> ValueError:
    return ValueError(
        f"row 1 {reason}. If it is a header, pass --header true. If it is a sample, --header false."
    )
