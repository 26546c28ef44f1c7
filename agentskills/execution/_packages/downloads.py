"""An index's pages and files, kept in the user's cache where no script can reach them."""

import functools
import hashlib
import html
import os
import ssl
import string
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import aiofiles
import aiohttp
from anyio import to_thread
from yarl import URL

from agentskills._internal.cache_folder import cache_folder
from agentskills._internal.concurrency import uninterrupted
from agentskills.execution._packages.settings import PackageIndex

PAGE_SECONDS = 600
_MAX_PAGE_BYTES, _MAX_FILE_BYTES, _MAX_CACHE_BYTES = 128 * 2**20, 2**30, 4 * 2**30
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)


class DownloadError(Exception):
    """Scripts are shown the message, so the message names no address."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Downloads:
    def __init__(self) -> None:
        self._client = aiohttp.ClientSession(
            timeout=_TIMEOUT, trust_env=True, requote_redirect_url=False
        )

    async def aclose(self) -> None:
        await self._client.close()

    async def get(self, source: PackageIndex, url: str, page_type: str = "") -> Path | None:
        """The cached copy, or None after a 404. A cached page expires; a cached file never does."""
        if url.startswith("file:") and source.url.startswith("file:"):
            local = Path(url2pathname(urlsplit(url).path))
            return local if await to_thread.run_sync(local.exists) else None
        headers = {"Accept": page_type or "*/*"}
        if not page_type:
            headers["Accept-Encoding"] = "identity"  # Else a .tar.gz may be unpacked on its way.
        if authorization := source.authorization_for(url):
            headers["Authorization"] = authorization
        name = hashlib.sha256(repr((url, headers)).encode()).hexdigest()
        path, is_fresh = await to_thread.run_sync(_look_up, name, bool(page_type))
        if is_fresh:
            return path
        context = await to_thread.run_sync(_tls, source.certificates)
        # A signature covers an address as it is spelled, so escapes stay as they are.
        exact = URL(quote(url, safe=string.punctuation), encoded=True)
        try:
            async with self._client.get(exact, headers=headers, ssl=context) as response:
                if response.status == 404:
                    return None
                if response.status != 200:
                    message = f"The host's package index answered {response.status}"
                    raise DownloadError(message, response.status)
                # After a redirect, a page's links are relative to where it was found.
                base = f'<base href="{html.escape(str(response.url))}">'
                limit = _MAX_PAGE_BYTES if page_type else _MAX_FILE_BYTES
                await _save(response, path, limit, base if page_type == "text/html" else "")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise DownloadError("The host's package index cannot be reached") from error
        return path


def _look_up(name: str, is_page: bool) -> tuple[Path, bool]:
    path = cache_folder("packages") / name
    try:
        if is_page:
            return path, time.time() - path.stat().st_mtime < PAGE_SECONDS
        os.utime(path)  # So it is the last to be pruned.
    except FileNotFoundError:
        return path, False
    return path, True


@functools.cache
def _tls(certificates: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if certificates:
        context.load_verify_locations(certificates)
    return context


async def _save(response: aiohttp.ClientResponse, path: Path, max_bytes: int, start: str) -> None:
    draft, size = path.with_suffix(f".{os.urandom(8).hex()}"), 0
    try:
        async with aiofiles.open(draft, "wb") as file:
            await file.write(start.encode())
            async for piece in response.content.iter_any():
                if (size := size + len(piece)) > max_bytes:
                    raise DownloadError(f"A download may have {max_bytes // 2**20} MiB at most")
                await file.write(piece)
        await to_thread.run_sync(draft.replace, path)
    finally:
        await uninterrupted(to_thread.run_sync(_tidy, draft))


def _tidy(draft: Path) -> None:
    draft.unlink(missing_ok=True)
    files = []
    for path in draft.parent.iterdir():
        with suppress(FileNotFoundError):
            files.append(((status := path.stat()).st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        if (total := total + size) > _MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
