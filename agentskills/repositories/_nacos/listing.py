"""Listing a namespace, and telling a changed skill from one that was merely downloaded."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from agentskills._internal.concurrency import run_together
from agentskills.bundle import Diagnostic, SkillSummary
from agentskills.errors import RepositoryError
from agentskills.repositories._nacos.api import AccessDeniedError, NacosApi, SkillAbsentError
from agentskills.repositories._nacos.download import DamagedDownloadError

# Nacos sorts by the time of the last change or download, so skills move between pages.
# Hence large pages. One of skills with the longest descriptions still fits the cap on replies.
_PAGE_SIZE, _MAX_PAGES, _ATTEMPTS = 2000, 50, 3
_PARALLEL_DOWNLOADS = 8

Outcome = SkillSummary | Diagnostic | None


class _Release(NamedTuple):
    """One version of a skill. The time tells it from a deleted one that had the same number."""

    version: str | None
    status: str | None = None
    created_at: int | None = None


class _Known(NamedTuple):
    """A skill as it was last read. Without an `item`, the next listing reads it again."""

    outcome: Outcome = None
    item: object = None
    release: _Release | None = None


class Listing:
    """Nacos's own listing lacks the metadata that filters need, so each version is read once."""

    def __init__(
        self,
        api: NacosApi,
        summarise: Callable[[str], Awaitable[Outcome]],
        version: str | None,
        label: str | None,
    ) -> None:
        self._api = api
        self._summarise = summarise
        self._version = version
        self._label = label or "latest"
        self._known: dict[str, _Known] = {}

    async def read(self, names: list[str] | None) -> list[Outcome]:
        """Of these skills, or else of all that are published."""
        items = await self._published() if names is None else dict.fromkeys(names)
        known = {name: self._known.get(name, _Known()) for name in sorted(items)}
        changed = iter([n for n, old in known.items() if not old.item or old.item != items[n]])
        damaged: list[Outcome] = []

        async def work() -> None:
            for name in changed:
                try:
                    known[name] = self._known[name] = await self._reread(
                        name, items[name], known[name]
                    )
                except DamagedDownloadError as error:
                    known[name] = _Known(known[name].outcome)  # Its last good summary stays.
                    damaged.append(Diagnostic(str(error), severity="error"))

        await run_together([work] * _PARALLEL_DOWNLOADS)
        self._known = dict(known)
        return [each.outcome for each in known.values()] + damaged

    def forget(self, name: str) -> None:
        self._known.pop(name, None)

    async def _reread(self, name: str, item: Any, old: _Known) -> _Known:
        if item is None:
            return _Known(await self._summarise(name))
        # Any download changes the item's time, ours too. So the item alone proves no change.
        try:
            release = self._release_in(await self._api.admin("GET", skillName=name))
        except SkillAbsentError:
            return _Known()
        except AccessDeniedError:  # An anonymous reader may list skills, but not their versions.
            return _Known(await self._summarise(name), item)
        if release == old.release:
            return old._replace(item=item)
        if not release.version or release.status not in ("online", None):
            return _Known(None, item, release)
        outcome = await self._summarise(name)
        # Nacos lists a version a moment before it serves that version.
        if outcome is None:
            return _Known() if release.status else _Known(None, item, release)
        if isinstance(outcome, Diagnostic) or not _has_version(outcome, release.version):
            return _Known(outcome, item)  # Read again once this download has changed the item.
        return _Known(outcome, item, release)

    def _release_in(self, record: Any) -> _Release:
        version = self._version or (record.get("labels") or {}).get(self._label)
        for each in record.get("versions") or ():
            if each["version"] == version:
                return _Release(version, each["status"].lower(), each.get("createTime"))
        return _Release(version)

    async def _published(self) -> dict[str, Any]:
        try:
            for _ in range(_ATTEMPTS):
                items, total = await self._read_pages()
                if len(items) >= total:
                    return {
                        name: item
                        for name, item in items.items()
                        if item.get("enable", True) and item.get("onlineCnt")
                    }
        except (LookupError, TypeError, AttributeError) as error:
            raise RepositoryError(
                f"{self._api.name} sent a listing in an unknown format."
            ) from error
        # A skill that a listing missed would look deleted.
        raise RepositoryError(f"{self._api.name} changed its listing each time that it was read.")

    async def _read_pages(self) -> tuple[dict[str, Any], int]:
        items: dict[str, Any] = {}
        total = 0
        for number in range(1, _MAX_PAGES + 1):
            page = await self._api.admin(
                "GET", "/list", pageNo=str(number), pageSize=str(_PAGE_SIZE)
            )
            items |= {item["name"]: item for item in page["pageItems"] or ()}
            total = max(total, page.get("totalCount", 0))
            if number >= page["pagesAvailable"]:
                return items, total
        raise RepositoryError(f"{self._api.name} lists over {_MAX_PAGES * _PAGE_SIZE:,} skills.")


def _has_version(summary: SkillSummary, version: str) -> bool:
    """Since 3.2.1, Nacos writes the number into a `version` key, which may be a nested one."""
    return f'"version": {json.dumps(version)}' in json.dumps(summary.metadata)
