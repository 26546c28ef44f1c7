"""The variables and domains that a skill seems to need. This is a guess, and grants nothing."""

import re
from collections.abc import Iterator

from agentskills.cli._install.files import Files

_MAX_BYTES = 2**20  # Of each file.
_NAME = r"[A-Z][A-Z0-9_]{1,63}"
_READ_IN_CODE = re.compile(
    rf"""(?:environ|getenv|\benv|\bENV)(?:\.get)?[.(\[]["']?({_NAME})\b(?!["']?\]? = )"""
)
# A shell script's own variables look like those that it is given, so only keys count there.
_KEY_ENDING = r"_(?:KEY|TOKEN|SECRET|PASSWORD|PAT)"
_KEY = re.compile(rf"(?:\$\{{?|export )({_NAME}{_KEY_ENDING})\b|\b({_NAME}_API_(?:KEY|TOKEN))\b")
_NO_GRANT = re.compile(
    r"HOME|PATH|PWD|USER|SHELL|TERM|LANG|CI|DEBUG|NO_COLOR|DISPLAY|TE?MP(DIR)?|\w*SKILLS?_DIR"
    r"|(LC|XDG|NODE|CLAUDE|YOUR|MY)_\w+|PYTHON\w*|(LOCAL)?APPDATA|USERPROFILE"
)
_ADDRESS = re.compile(r"\bhttps?://((?:[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24})(?![\w.-]*[\w{$@-])")
_REQUEST = re.compile(r"\b(curl|wget|git clone|GET|POST|fetch\(|requests\.|httpx\.)|//api\.")
_XML_NAMESPACE = re.compile(r"""xmlns[\w:-]{0,64}=\\?["']https?://""")
_COMMENT = re.compile(r"\s*(#|//|/?\*)")
# Examples, and the names of XML's namespaces and JSON's schemas.
_NO_SERVICE = re.compile(
    r"(.*\.)?(example(\.\w+)?|test|local|invalid|w3\.org|purl\.org|json-schema\.org)"
    r"|(schemas?|ns|your[\w-]*)\..*"
)


def variables(files: Files) -> list[str]:
    found: set[str] = set()
    for _, text in _texts(files):
        found.update(_READ_IN_CODE.findall(text), map("".join, _KEY.findall(text)))
    return sorted(name for name in found if not _NO_GRANT.fullmatch(name))


def domains(files: Files) -> list[str]:
    """Links to documents do not count: those in prose, and those in a script's comments."""
    found = {
        host
        for is_script, text in _texts(files)
        for line in text.replace("\\\n", " ").splitlines()
        if "://" in line and (not _COMMENT.match(line) if is_script else _REQUEST.search(line))
        for host in _ADDRESS.findall(_XML_NAMESPACE.sub("", line))
    }
    return sorted(host for host in found if not _NO_SERVICE.fullmatch(host))


def _texts(files: Files) -> Iterator[tuple[bool, str]]:
    scripts = set(files.scripts)
    for path, content in files.contents.items():
        if path in scripts or path.lower() == "skill.md":
            yield path in scripts, content[:_MAX_BYTES].decode(errors="replace").replace("\r", "")
