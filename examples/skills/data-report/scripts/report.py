"""Totals, averages and rankings for CSV files."""

import argparse
import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from table import Table, TableError, read_table

MAX_RANKED_VALUES = 12


def describe(table: Table, by: str | None) -> Iterator[str]:
    for name, column in table.numbers.items():
        values = [value for value in column if value is not None]
        yield f"Total {name}: {figure(sum(values, Decimal()))}"
        yield f"Average {name}: {figure(sum(values, Decimal()) / len(values))}"
    if by and by not in table.labels:
        raise TableError(f"--by takes one of: {', '.join(table.labels)}")
    for label, keys in table.labels.items():
        if label == by or (not by and 1 < len(set(keys)) <= MAX_RANKED_VALUES):
            for name, column in table.numbers.items():
                totals: defaultdict[str, Decimal] = defaultdict(Decimal)
                for key, value in zip(keys, column, strict=True):
                    totals[key or "(empty)"] += value or 0
                ranked = sorted(totals.items(), key=lambda item: (-item[1], item[0]))
                yield f"{name} by {label}: " + ", ".join(f"{k} {figure(v)}" for k, v in ranked)


def figure(value: Decimal) -> str:
    text = f"{value:.2f}" if abs(value) >= 1 or not value else f"{float(value):.3g}"
    return text.removesuffix(".00")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--by")
    parser.add_argument("--decimal", choices=["point", "comma"])
    parser.add_argument("--encoding", default="utf-8-sig")
    options = parser.parse_args()
    found = sorted(path for path in Path().iterdir() if path.suffix.lower() in (".csv", ".tsv"))
    if not (files := options.files or found):
        sys.exit("There is no CSV file in the working folder.")
    for path in files:
        try:
            table = read_table(path, options.encoding, options.decimal)
            print(f"{path.name} has {table.rows} rows.", *describe(table, options.by), sep="\n")
        except (TableError, OSError, LookupError, csv.Error) as error:
            sys.exit(f"{path}: {getattr(error, 'strerror', error)}")


if __name__ == "__main__":
    main()
