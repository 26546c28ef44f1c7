"""Reading a CSV file as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

MISSING = {"", "-", "n/a", "na", "null", "none", "nan"}
DECORATION = re.compile(r"[\s$€£¥%'’]")
NUMBER = {
    "point": re.compile(
        r"[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?"
    ),
    "comma": re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d{1,2})?"),
}


class TableError(Exception):
    pass


@dataclass
class Table:
    rows: int
    numbers: dict[str, list[Decimal | None]]
    labels: dict[str, list[str]]


def read_table(path: Path, encoding: str, decimal: str | None) -> Table:
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding=encoding))
    except UnicodeError:
        raise TableError("it is not UTF-8; name its encoding with --encoding") from None
    # The right delimiter is the one that splits the most lines into the same number of cells.
    delimiter = max(",;\t|", key=lambda candidate: _usual_shape(_rows(text, candidate)))
    rows = _rows(text, delimiter)
    width = _usual_shape(rows)[1]
    while rows and sum(map(bool, rows[0][1])) * 2 <= width > 1:  # A title above the header.
        del rows[0]
    if len(rows) < 2:
        raise TableError("it has no rows below a header")
    header, body = rows[0][1], [row for row in rows[1:] if row[1] != rows[0][1]]
    if body[-1][1][0].lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        del body[-1]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise TableError(f"line {line} has more cells than the header; put commas in quotes")

    table = Table(len(body), {}, {})
    for index, name in enumerate(header):
        cells = [(line, row[index] if index < len(row) else "") for line, row in body]
        if not name or header.index(name) != index:
            name = f"{name} (column {index + 1})".strip()
        if numbers := _numbers(name, cells, decimal, delimiter):
            table.numbers[name] = numbers
        elif any(cell for _, cell in cells):
            spellings: dict[str, str] = {}  # "North" and "NORTH" are one value.
            table.labels[name] = [spellings.setdefault(c.casefold(), c) for _, c in cells]
    return table


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader]
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("```")]


def _usual_shape(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _numbers(
    name: str, cells: list[tuple[int, str]], decimal: str | None, delimiter: str
) -> list[Decimal | None] | None:
    filled = [(line, cell) for line, cell in cells if cell.lower() not in MISSING]
    readings = {
        mark: {line: _number(cell, mark) for line, cell in filled}
        for mark in ([decimal] if decimal else NUMBER)
    }
    scores = {mark: sum(v is not None for v in read.values()) for mark, read in readings.items()}
    mark = max(scores, key=scores.__getitem__)
    if scores[mark] * 2 <= len(filled):
        return None
    for line, cell in filled:
        value = readings[mark][line]
        if value is None:
            raise TableError(f"line {line}: {cell!r} in {name} is not a number like the others")
        rivals = [read[line] for other, read in readings.items() if scores[other] == scores[mark]]
        # Between commas, 1.234 has a decimal point. Anything else like it could be either.
        if len(set(rivals)) > 1 and (delimiter != "," or "," in cell):
            raise TableError(f"line {line}: {cell!r} in {name} is ambiguous; pass --decimal")
    return [readings[mark].get(line) for line, _ in cells]


def _number(cell: str, mark: str) -> Decimal | None:
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", DECORATION.sub("", cell).replace("−", "-"))
    if not NUMBER[mark].fullmatch(text):
        return None
    return Decimal(
        text.replace(",", "") if mark == "point" else text.replace(".", "").replace(",", ".")
    )
