"""Word counts and the Flesch reading-ease score of English text."""

import re
import sys
from pathlib import Path

WORD = re.compile(r"\w+(?:['’-]\w+)*")
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n")
VERDICTS = ((80, "easy"), (60, "plain"), (30, "difficult"), (float("-inf"), "very difficult"))


def syllables(word: str) -> int:
    sounded = re.sub(r"(?<![^aeiouy]l)e$|(?<![td])ed$", "", word.lower())
    return max(1, len(re.findall(r"[aeiouy]+", sounded)))


def score(path: Path) -> None:
    text = path.read_text(encoding="utf-8-sig")
    sentences = [words for part in SENTENCE_END.split(text) if (words := WORD.findall(part))]
    if not (words := [word for sentence in sentences for word in sentence]):
        print(f"{path.name} has no words.")
        return
    ease = 206.835 - 1.015 * len(words) / len(sentences)
    ease -= 84.6 * sum(map(syllables, words)) / len(words)
    verdict = next(name for lowest, name in VERDICTS if ease >= lowest)
    longest = max(sentences, key=len)
    print(f"{path.name} has {len(words)} words in {len(sentences)} sentences.")
    print(f"Its reading-ease score is {ease:.0f}: {verdict}.")
    print(f"Its longest sentence has {len(longest)} words and begins: {' '.join(longest[:6])}")


def main() -> None:
    found = sorted(path for path in Path().iterdir() if path.suffix.lower() in (".txt", ".md"))
    if not (files := [Path(name) for name in sys.argv[1:]] or found):
        sys.exit("There is no .txt or .md file in the working folder.")
    for path in files:
        try:
            score(path)
        except UnicodeError:
            sys.exit(f"{path}: it is not UTF-8")
        except OSError as error:
            sys.exit(f"{path}: {error.strerror}")


if __name__ == "__main__":
    main()
