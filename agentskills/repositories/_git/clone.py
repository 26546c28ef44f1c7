"""A shallow, bare clone in the cache, which several processes can share."""

import asyncio
import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

from anyio import to_thread

from agentskills._internal.address import hide
from agentskills._internal.concurrency import join, uninterrupted
from agentskills._internal.process import ChildProcess
from agentskills.errors import ConfigurationError, RepositoryError
from agentskills.repositories._git import cache
from agentskills.repositories._git.address import without_credentials

_WANTED = "refs/agentskills/wanted"
REF = re.compile(r"[^\s:~^?*\[\\+-][^\s:~^?*\[\\]*")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_NEVER_PROMPT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
# Set when we run inside a git hook, where they would point at that repository.
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(.*DIR|.*DIRECTOR(Y|IES)|WORK_TREE|INDEX_FILE|NAMESPACE)")


class UnknownRef(RepositoryError):
    """The server answered, and has no such branch, tag or commit."""


class Folders(NamedTuple):
    """A hash of each folder's contents, by its path; and the folders that stay empty."""

    hashes: dict[str, str]
    submodules: list[str]


class Clone:
    def __init__(self, url: str, ref: str | None, cache_dir: str | os.PathLike[str] | None) -> None:
        self.url, self._credentials = without_credentials(url)
        if ref is not None and not REF.fullmatch(ref):
            raise ConfigurationError("ref is the name of a branch or a tag, or a commit's hash.")
        self.ref = ref
        self._cache_dir = cache_dir
        self._folder: Path | None = None

    async def fetch(self) -> str:
        """Bring the cache up to date. Returns the commit."""
        with await self._lock():
            folder = await self._git_dir()
            is_new = not await to_thread.run_sync((folder / "HEAD").exists)
            try:
                if not await to_thread.run_sync(cache.make_ready, folder):
                    await self._git("init", "--quiet", "--bare", "--template=")
                return await self._fetch(await self.cached_commit())
            except BaseException:
                clean_up = cache.discard if is_new else cache.tidy
                await uninterrupted(to_thread.run_sync(clean_up, folder))
                raise

    async def discard_if_damaged(self) -> bool:
        """Returns whether the next fetch starts afresh."""
        with await self._lock():
            folder = await self._git_dir()
            was_there = len(await to_thread.run_sync(os.listdir, folder)) > 1
            try:
                await self._resolve()
                # Not fsck, which also fails on a sound clone of a history with old quirks.
                await self._git("rev-list", "--verify-objects", "--quiet", "--all")
            except RepositoryError:
                await uninterrupted(to_thread.run_sync(cache.discard, folder))
                return was_there
            return False

    async def _fetch(self, cached: str | None) -> str:
        maybe_commit = self.ref and _COMMIT.fullmatch(self.ref)
        if cached and self.ref and maybe_commit and cached.startswith(self.ref):
            return cached
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
        try:
            await self._git(*fetch, "--depth=1", "--", self.url, f"+{self.ref or 'HEAD'}:{_WANTED}")
        except RepositoryError:
            if not maybe_commit:
                raise
            # A shortened hash, or a server that hands out commits only by branch or tag.
            await self._git(
                *fetch, "--", self.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
            )
            await self._git("update-ref", _WANTED, f"{self.ref}^{{commit}}")
        return await self._resolve()

    async def cached_commit(self) -> str | None:
        try:
            return await self._resolve()
        except RepositoryError:
            return None

    async def check_out(self, commit: str, target: Path) -> Folders:
        """Write the commit's files."""
        env = {"GIT_INDEX_FILE": f"{target}.index", "GIT_WORK_TREE": str(target)}
        await self._git("read-tree", commit, env=env)
        await self._git("checkout-index", "--all", env=env)
        listing = await self._git("ls-tree", "-r", "-d", "-z", commit)
        folders = Folders({}, [])
        for row in filter(None, listing.split("\0")):
            details, _, path = row.partition("\t")
            _, kind, folders.hashes[path] = details.split()
            if kind == "commit":
                folders.submodules.append(path)
        return folders

    async def _resolve(self) -> str:
        return (await self._git("rev-parse", "--verify", f"{_WANTED}^{{commit}}")).strip()

    async def _lock(self) -> IO[bytes]:
        folder = await self._git_dir()
        while True:
            attempt = asyncio.create_task(to_thread.run_sync(cache.try_lock, folder))
            try:
                await join([attempt])
            except asyncio.CancelledError:
                if not attempt.exception() and (file := attempt.result()):
                    file.close()
                raise
            if file := attempt.result():
                return file
            await asyncio.sleep(0.05)  # A file lock cannot be awaited.

    async def _git_dir(self) -> Path:
        self._folder = self._folder or await to_thread.run_sync(
            cache.folder_for, self.url, self.ref, self._cache_dir
        )
        return self._folder

    async def _git(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        variables = {k: v for k, v in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(k)}
        variables |= {**_NEVER_PROMPT, "GIT_DIR": str(await self._git_dir()), **(env or {})}
        settings = {
            "gc.autoDetach": "false",
            "core.hooksPath": os.devnull,
            "core.fsmonitor": "false",
        }
        token = base64.b64encode(self._credentials.encode()).decode()
        if token:
            settings[f"http.{self.url}.extraHeader"] = f"Authorization: Basic {token}"
        # As variables, the password is neither in the process list nor in the clone's settings.
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(settings.items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = str(first + len(settings))
        try:
            async with ChildProcess(["git", *arguments], env=variables, kill=True) as process:
                assert process.stdin
                process.stdin.close()
                output, errors = await process.communicate()
        except FileNotFoundError:
            raise RepositoryError("The git program is not installed.") from None
        if process.returncode:
            detail = " ".join(errors.decode(errors="replace").split()).replace("fatal: ", "")
            if "terminal prompts disabled" in detail:
                detail = "the server wants a valid user and password, or has no such repository"
            detail = hide(detail, token, self._credentials.partition(":")[2])
            if re.search("couldn't find remote ref|not a valid SHA1", detail):
                raise UnknownRef(f"{self.url} has no branch, tag or commit {self.ref or 'HEAD'}.")
            raise RepositoryError(f"Cannot read {self.url}: {detail}")
        return os.fsdecode(output)
