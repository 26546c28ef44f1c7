"""Writing other people's text to a terminal."""

import re

from rich.console import Console

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def plain(text: str) -> str:
    """Without the control codes by which a model or a script could rewrite the screen."""
    return _CONTROL.sub("", text)


def note(text: str, style: str = "dim", end: str = "\n") -> None:
    stderr.print(plain(text), style=style, end=end)
