"""Reading an index's page on a package, and writing it without addresses. This blocks."""

import functools
import html
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

_KEPT = ("data-requires-python", "data-yanked", "data-core-metadata")
_TARBALL = re.compile(rb'("tarball"\s*:\s*")([^"]+)')


@dataclass(frozen=True, slots=True)
class PackageLink:
    url: str
    checksum: str = ""
    attributes: str = ""


def normal_name(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()


def python_files(page: Path, url: str, project: str) -> dict[str, PackageLink]:
    """By file name. `page` is HTML, or a local folder."""
    if page.is_dir() and (page / "index.html").exists():
        page, url = page / "index.html", f"{page.as_uri()}/"
    if page.is_dir():
        links = {path.name: PackageLink(path.as_uri()) for path in page.iterdir()}
    else:
        links = _links_in(page, page.stat().st_mtime_ns, url)
    # A flat page has other projects' files too.
    is_its = re.compile(re.escape(project).replace(r"\-", "[-_.]+") + r"-\d", re.IGNORECASE)
    return {name: link for name, link in links.items() if is_its.match(name)}


def python_page(files: dict[str, PackageLink]) -> bytes:
    lines = [
        f'<a href="{quote(name)}#{html.escape(link.checksum)}"{link.attributes}>'
        f"{html.escape(name)}</a>"
        for name, link in files.items()
    ]
    return "\n".join(["<!DOCTYPE html>", *lines]).encode()


def npm_files(page: Path) -> dict[str, str]:
    urls = (_url_in(match) for match in _TARBALL.finditer(page.read_bytes()))
    return {_file_name(url): url for url in urls}


def npm_page(page: Path, base: str) -> bytes:
    """Uses a pattern, since parsing a page of 40 MB as JSON would stop all threads."""

    def rewrite(match: re.Match[bytes]) -> bytes:
        return match[1] + f"{base}/-/{quote(_file_name(_url_in(match)))}".encode()

    return _TARBALL.sub(rewrite, page.read_bytes())


def _url_in(tarball: re.Match[bytes]) -> str:
    return tarball[2].decode().replace("\\/", "/").replace("\\u0026", "&")


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


@functools.lru_cache(32)
def _links_in(page: Path, version: int, url: str) -> dict[str, PackageLink]:
    (reader := _Anchors(url)).feed(page.read_text("utf-8", "replace"))
    return reader.links


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self.links: dict[str, PackageLink] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = dict(attrs).get("href")
        if href and tag == "base":
            self._url = urljoin(self._url, href)
        elif href and tag == "a":
            url, checksum = urldefrag(urljoin(self._url, href))
            kept = [f' {key}="{html.escape(value or "")}"' for key, value in attrs if key in _KEPT]
            self.links[_file_name(url)] = PackageLink(url, checksum, "".join(kept))
