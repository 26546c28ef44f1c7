"""The objects of all sessions: `<prefix>/<session>/manifest.json` and `…/files/<random name>`."""

import logging
import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from anyio import to_thread

from agentskills._internal.extras import import_extra
from agentskills.errors import ConfigurationError, WorkspaceError

_logger = logging.getLogger("agentskills")
# "s3:/" counts too, since `Path` turns two slashes into one.
_ADDRESS = re.compile(r"s3://?([^/]*)/?(.*)")
_RETRIES = {"max_retries": 4, "retry_timeout": timedelta(seconds=30)}


def is_s3_address(work_dir: object) -> bool:
    return bool(_ADDRESS.fullmatch(str(work_dir)))


class Bucket:
    """The endpoint, the region and the credentials come from AWS's usual variables."""

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match or not re.fullmatch(r"[\w.-]+", match[1]) or "?" in match[2]:
            raise ConfigurationError(
                "The address must look like s3://bucket/prefix. Credentials and the endpoint go in "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        self._name, self._prefix = match[1], match[2].strip("/") or None
        self._store: Any = None
        self._errors: Any = None

    async def check(self) -> None:
        """Tries each kind of request that a session needs, and names the permission for it."""
        folder = f".check-{os.urandom(8).hex()}"
        key = f"{folder}/probe"
        with self._needing("s3:PutObject"):
            version = await self.replace(key, b"1", None)
        try:
            with self._needing("s3:GetObject"):
                await self.read(key, None)
                is_guarded = not await self.replace(key, b"2", None)
                is_guarded &= bool(await self.replace(key, b"3", version))
                is_guarded &= not await self.replace(key, b"4", version)
        finally:
            with self._needing("s3:DeleteObject"):
                await self.delete([key])
        # Without this permission, Amazon answers 403 and not 404 for a new session's manifest.
        with self._needing("s3:ListBucket"):
            await self.read(key, None)
            await self.delete_below(folder)
        if not is_guarded:
            raise ConfigurationError("This S3 server ignores conditional writes, which are needed.")

    async def read(self, key: str, known: str | None) -> tuple[bytes | None, str | None]:
        """The content, or None if it is the `known` version; and its version, if it exists."""
        store = await self._opened()
        with self._explained():
            try:
                found = await store.get_async(
                    key, options={"if_none_match": known} if known else {}
                )
            except FileNotFoundError:
                return None, None
            except self._errors.NotModifiedError:
                return None, known
            return bytes(await found.bytes_async()), found.meta["e_tag"]

    async def replace(self, key: str, content: bytes, version: str | None) -> str | None:
        """Returns the new version, or None if another has written since `version` was read."""
        store, errors = await self._opened(), self._errors
        lost = errors.PreconditionError, errors.AlreadyExistsError
        with self._explained(), suppress(*lost):
            mode = {"e_tag": version} if version else "create"
            return str((await store.put_async(key, content, mode=mode))["e_tag"])
        return None

    async def upload(self, key: str, content: bytes | AsyncIterable[bytes]) -> None:
        store = await self._opened()
        with self._explained():
            await store.put_async(key, content, max_concurrency=2)

    async def download(self, key: str) -> AsyncIterator[bytes]:
        """The object's content in pieces. Raises `LookupError` if the object is gone."""
        store = await self._opened()
        with self._explained():
            try:
                found = await store.get_async(key)
            except FileNotFoundError:
                raise LookupError(key) from None
            async for piece in found.stream(2**20):
                yield bytes(piece)

    async def delete(self, keys: Sequence[str]) -> None:
        store = await self._opened()
        with self._explained():
            await store.delete_async(list(keys))

    async def delete_below(self, folder: str) -> None:
        store = await self._opened()
        with self._explained():
            async for batch in store.list(folder, chunk_size=1000):
                await self.delete([found["path"] for found in batch])

    async def _opened(self) -> Any:
        if self._store is None:
            obstore = await import_extra("obstore", "A workspace in S3", "s3")
            self._errors = obstore.exceptions
            endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
            client = {"allow_http": endpoint.startswith("http:"), "timeout": timedelta(minutes=10)}
            self._store = await to_thread.run_sync(  # The store reads the system's certificates.
                lambda: obstore.store.S3Store(
                    self._name, prefix=self._prefix, client_options=client, retry_config=_RETRIES
                )
            )
        return self._store

    @contextmanager
    def _needing(self, permission: str) -> Iterator[None]:
        try:
            yield
        except WorkspaceError as error:
            raise ConfigurationError(
                f"Cannot use s3://{self._name}. A request that needs {permission} failed: "
                f"{error.__cause__}"
            ) from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.BaseError, OSError) as error:
            # The cause names the host's servers, so the model and clients are not told it.
            _logger.warning("S3 failed: %s", str(error).partition("\n")[0])
            raise WorkspaceError(
                "The storage of this session's files cannot be reached."
            ) from error
