"""Publishing one skill: upload a draft, check it, submit it, and move the label.

Nacos answers a write before it serves what was written, and until then it leaves files out of its
downloads. So each step waits until its result can be read.
"""

import asyncio
import json
import time
from functools import partial

from anyio import to_thread

from agentskills.bundle import AgentSkill
from agentskills.errors import InvalidSkillError, RepositoryError
from agentskills.repositories._nacos.api import ADMIN, DOWNLOAD, NacosApi, SkillAbsentError
from agentskills.repositories._nacos.package import restore, unpack

_SAFE_DESCRIPTION = 1024  # Characters. Only a Nacos that stores its data in MySQL takes more.


class NotServedError(RepositoryError):
    """Nacos answers, but not with what it was given."""


class Publisher:
    def __init__(self, api: NacosApi, label: str | None, public: bool) -> None:
        self._api = api
        self._label = label
        self._public = public

    async def publish(self, skill: AgentSkill, packed: bytes, force: bool) -> None:
        name, admin = skill.name, partial(self._api.admin, skillName=skill.name)
        try:
            await self._api.admin("POST", "/upload", file=packed, overwrite=json.dumps(force))
        except RepositoryError as error:
            if "insert ai_resource" in str(error) and len(skill.description) > _SAFE_DESCRIPTION:
                raise RepositoryError(
                    f"{error}. Shorten the description of {name} to {_SAFE_DESCRIPTION} characters."
                ) from None
            raise
        # If the server names no draft, the skill can be checked only once it is published.
        draft = (await admin("GET")).get("editingVersion")
        sent = await self._check_draft(skill, draft) if draft else restore(skill)
        if self._public:
            await admin("PUT", "/scope", scope="PUBLIC")
        submitted = await admin("POST", "/submit", **({"version": draft} if draft else {}))
        version = draft or submitted
        record = await admin("GET")
        statuses = {each["version"]: each["status"] for each in record.get("versions") or ()}
        if str(statuses.get(version)).lower() != "online":
            raise RepositoryError(f"{name} {version} is uploaded, and awaits review in Nacos.")
        # Nacos would lose the new version if a label moved before that version is served.
        sent = await self._read_back(
            sent, DOWNLOAD, any_version=not draft, name=name, version=version
        )
        if self._label and self._label != "latest":
            labels = {**(record.get("labels") or {}), self._label: version}
            await admin("PUT", "/labels", labels=json.dumps(labels))
            await self._read_back(sent, DOWNLOAD, name=name, label=self._label)

    async def _check_draft(self, skill: AgentSkill, version: str) -> AgentSkill:
        """Returns the draft as Nacos serves it. A draft that Nacos has spoilt is deleted."""
        name, admin = skill.name, partial(self._api.admin, skillName=skill.name)
        path = f"{ADMIN}/version/download"
        try:
            return await self._read_back(
                restore(skill), path, any_version=True, skillName=name, version=version
            )
        except NotServedError as error:
            await admin("DELETE", "/draft")
            if not (await admin("GET")).get("versions"):  # Or the name would stay taken.
                await admin("DELETE")
            raise RepositoryError(f"{error} {name} was not published.") from None

    async def _read_back(
        self, sent: AgentSkill, path: str, *, any_version: bool = False, **fields: str
    ) -> AgentSkill:
        """Downloads until the skill arrives as it was sent, or the timeout is over."""
        deadline, pause = time.monotonic() + self._api.timeout, 0.1
        fields["namespaceId"] = self._api.namespace
        while True:
            try:
                data = await self._api.request("GET", path, fields)
                served = await to_thread.run_sync(unpack, data, sent.source)
            except (SkillAbsentError, InvalidSkillError):
                fault = f"does not serve {sent.name} after {self._api.timeout:g} s."
            else:
                if not (fault := _difference(sent, served, any_version)):
                    return served
            if (left := deadline - time.monotonic()) <= 0:
                raise NotServedError(f"{self._api.name} {fault}")
            await asyncio.sleep(min(pause, left))
            pause *= 2


def _difference(sent: AgentSkill, served: AgentSkill, any_version: bool) -> str:
    for path, content in sent.resources.items():
        if served.resources.get(path) != content:
            verb = "corrupted" if path in served.resources else "lost"
            return f"has {verb} {path}. Upgrade Nacos, or add .bin to the file's name."
    ignored = {"version": None} if any_version else {}  # Nacos numbers the draft.
    ours, theirs = (({**each.metadata, **ignored}, each.skill_content) for each in (sent, served))
    if ours != theirs:
        return f"serves another SKILL.md for {sent.name} than it was given."
    return ""
