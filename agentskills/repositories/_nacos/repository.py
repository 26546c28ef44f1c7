from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from anyio import to_thread

from agentskills._internal.address import parse_address
from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.errors import (
    ConfigurationError,
    InvalidSkillError,
    SkillNotFoundError,
)
from agentskills.repositories._base import (
    AgentSkillRepository,
    as_batch,
    exists_error,
    read_only_error,
)
from agentskills.repositories._nacos.api import NacosApi, SkillAbsentError
from agentskills.repositories._nacos.download import Downloader
from agentskills.repositories._nacos.listing import Listing
from agentskills.repositories._nacos.package import NAME, pack, unpack
from agentskills.repositories._nacos.publish import Publisher


class NacosSkillRepository(AgentSkillRepository):
    """The published skills of one namespace in Nacos 3.2 or later. Needs the `nacos` extra.

    Args:
        url: `nacos://user:password@host:8848/namespace`, or `nacos+https://`. It also takes
            `version`, `label`, `names`, `public`, `read_only` and `context_path` as query options.
        client: Your own `NacosAIService`, to download with. Without `url`, its address is used.
        version: Read this version of each skill. It outranks `label`, and allows no writes.
        label: Read the version with this label, and move the label on saving.
        names: Offer these skills, for an account that may not use the admin API to list them.
        public: Make saved skills readable by other accounts.
        timeout: The seconds that one request may take, and that `save` waits for each step to show.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        client: Any = None,
        version: str | None = None,
        label: str | None = None,
        names: Iterable[str] | None = None,
        public: bool = False,
        read_only: bool = False,
        timeout: float = 30,
    ) -> None:
        address = parse_address(
            url or _address_of(client),
            schemes=("nacos", "nacos+http", "nacos+https"),
            port=8848,
            options=("version", "label", "names", "public", "read_only", "context_path"),
            example="nacos://user:password@host:8848/namespace",
        )
        version = version or address.options.get("version")
        label = label or address.options.get("label")
        names = address.options.get("names") if names is None else names
        self._names = (
            None if names is None else sorted(names.split(",") if isinstance(names, str) else names)
        )
        self.read_only = read_only or address.flag("read_only") or bool(version)
        self._api = NacosApi(address, address.path or "public", timeout)
        self._downloader = Downloader(self._api, client, version, label)
        self._listing = Listing(self._api, self._summarise, version, label)
        self._publisher = Publisher(self._api, label, public or address.flag("public"))
        self.source = f"nacos:{self._api.namespace}"
        self.poll_interval = 5 if self._names is None else 60

    async def list_summaries(self) -> list[SkillSummary]:
        outcomes = await self._listing.read(self._names)
        self.diagnostics = [each for each in outcomes if isinstance(each, Diagnostic)]
        return [each for each in outcomes if isinstance(each, SkillSummary)]

    async def get_skill(self, name: str) -> AgentSkill:
        try:
            if not NAME.fullmatch(name):
                raise SkillAbsentError
            data = await self._downloader.download(name)
        except SkillAbsentError:
            raise SkillNotFoundError(
                f"{self.source} has no published skill {name!r} that this account may read."
            ) from None
        skill = await to_thread.run_sync(unpack, data, self.source)
        if skill.name != name:
            raise InvalidSkillError(
                f"Its SKILL.md calls it {skill.name!r}.", file=f"{self.source}/{name}"
            )
        return skill

    async def skill_exists(self, name: str) -> bool:
        return await self._summarise(name) is not None

    async def save(self, skills: AgentSkill | Iterable[AgentSkill], force: bool = False) -> None:
        """Publishes one skill after another: Nacos has no transaction for a batch."""
        if self.read_only:
            raise read_only_error(self)
        batch = as_batch(skills)
        packed = {skill.name: await to_thread.run_sync(pack, skill) for skill in batch}
        if not force and (taken := [name for name in packed if await self._record(name)]):
            raise exists_error(taken)
        for skill in batch:
            await self._publisher.publish(skill, packed[skill.name], force)
            self._listing.forget(skill.name)

    async def delete(self, name: str) -> bool:
        if self.read_only:
            raise read_only_error(self)
        if existed := await self._record(name) is not None:  # The server says "ok" either way.
            await self._api.admin("DELETE", skillName=name)
        self._listing.forget(name)
        return existed

    async def aclose(self) -> None:
        await self._api.aclose()

    async def _summarise(self, name: str) -> SkillSummary | Diagnostic | None:
        try:
            return await to_thread.run_sync((await self.get_skill(name)).summary)
        except SkillNotFoundError:
            return None  # It has no such version or label.
        except InvalidSkillError as error:
            error.file = f"{self.source}/{name}"
            return Diagnostic.from_error(error)

    async def _record(self, name: str) -> Any:
        try:
            return await self._api.admin("GET", skillName=name) if NAME.fullmatch(name) else None
        except SkillAbsentError:
            return None


def _address_of(client: Any) -> str:
    config = getattr(client, "client_config", None)
    if not (config and config.server_list):
        raise ConfigurationError("Give a url, or a client that has a server address.")
    scheme = "nacos+https" if config.tls_config and config.tls_config.enabled else "nacos"
    login = (
        f"{quote(config.username, safe='')}:{quote(config.password or '', safe='')}@"
        if config.username
        else ""
    )
    namespace = quote(config.namespace_id or "")
    return (
        f"{scheme}://{login}{config.server_list[0]}/{namespace}?context_path={config.context_path}"
    )
