import asyncio

from agentskills.cli import _options as option
from agentskills.cli._assemble import open_store
from agentskills.cli._terminal import note
from agentskills.errors import SessionStoreError
from agentskills.sessions._sql.base import listing_tables


def migrate(store: option.Store = None) -> None:
    """Create the tables for sessions, or add what this release needs to them."""
    if store and "://" in store and not store.startswith("sqlite:"):
        store += f"{'&' if '?' in store else '?'}create_tables=true"

    async def run() -> None:
        async with open_store(store) as opened:
            if not opened.has_logs:
                raise SessionStoreError("This database user may not create tables.")
            if tables := listing_tables(opened):
                await tables.tag_pending()

    asyncio.run(run())
    note("The session tables are up to date.")
