"""Counts the errors and warnings in log files, by kind."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

LEVEL = re.compile(r"\b(fatal|critical|error|warning|warn|info|debug)\b\W*(.*)", re.IGNORECASE)
VARIABLE = re.compile(r"\b[0-9a-f][0-9a-f-]{7,}\b|\d+(\.\d+)*")


def triage(path: Path, top: int) -> None:
    kinds: dict[str, Counter[str]] = {"error": Counter(), "warning": Counter()}
    with path.open(encoding="utf-8-sig") as lines:
        for found in filter(None, map(LEVEL.search, lines)):
            if (level := found[1].lower()) not in ("info", "debug"):
                kind = VARIABLE.sub("N", " ".join(found[2].split()))
                kinds["warning" if level.startswith("warn") else "error"][kind] += 1
    print(
        f"{path.name} has {kinds['error'].total()} errors and {kinds['warning'].total()} warnings."
    )
    for level, counts in kinds.items():
        for kind, count in counts.most_common(top):
            print(f"{count} times, {level}: {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--top", type=int, default=5)
    options = parser.parse_args()
    if not (files := options.files or sorted(Path().glob("*.log"))):
        sys.exit("There is no .log file in the working folder.")
    for path in files:
        try:
            triage(path, options.top)
        except UnicodeError:
            sys.exit(f"{path}: it is not UTF-8")
        except OSError as error:
            sys.exit(f"{path}: {error.strerror}")


if __name__ == "__main__":
    main()
