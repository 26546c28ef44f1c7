"""A search among one user's 10,000 conversations, in SQLite.

For a database server: python -m benchmarks.session_search ADDRESS, with an empty database.

Each conversation has six messages of 30 made-up words that follow Zipf's law.
"""

import asyncio
import itertools
import random
import sys
import time
from statistics import median

from agentskills import Message
from agentskills.cli._assemble import open_store
from agentskills.sessions import SessionKey
from agentskills.sessions._journal import Journal
from agentskills.sessions._listing import search
from agentskills.sessions._session import stored_session
from benchmarks.report import Outcome, Target, markdown, number, spread
from benchmarks.scenario import require

SESSIONS, TURNS, WORDS_A_MESSAGE, VOCABULARY, PAGE = 10_000, 3, 30, 20_000, 100
QUERIES = {
    "A word of one conversation": ("invoice7777", 1),
    "A word of all": ("report", PAGE),
    "Two words": ("report invoice7777", 1),
    "The start of 1,111 words": ("invoice7", PAGE),
    "Chinese, in a tenth": ("销售报告", PAGE),
    "No match": ("zzzzzzzzzzzz", 0),
}


def run(bench):
    return asyncio.run(_measure(str(bench.scratch / "search.db"), bench.rounds))


async def _measure(address, rounds):
    async with open_store(address) as store:
        await _fill(store)
        _, *first = await _timed(store, "report")
        figures, cpu = ({name: [] for name in QUERIES} for _ in range(2))
        for _, (name, (query, count)) in itertools.product(range(rounds), QUERIES.items()):
            found, wall, used = await _timed(store, query)
            require(found == count, f"{query} found {found} conversations")
            figures[name].append(wall)
            cpu[name].append(used)
    rows = [["Search", "Wall time, ms", "CPU of this process, ms"]]
    rows += [[name, spread(figures[name]), spread(cpu[name])] for name in QUERIES]
    rows.append(["The first, which indexes all", *map(number, first)])
    slowest = max(map(median, figures.values()))
    target = Target(f"The slowest search among {SESSIONS:,} conversations", slowest, 100, "ms")
    return Outcome("Searching conversations", rows, figures, [target])


async def _timed(store, query):
    wall, cpu = time.perf_counter(), time.process_time()
    found = await search(store, "user", query, PAGE, seconds=3600)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return len(found.sessions), wall * 1000, cpu * 1000


async def _fill(store):
    """Made-up words, as frequent as Zipf's law has them."""
    chance = random.Random(1)
    letters = "abcdefghijklmnopqrstuvwxy"
    words = ["".join(chance.choices(letters, k=chance.randint(2, 10))) for _ in range(VOCABULARY)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    async def add(n):
        journal = Journal(session := stored_session(f"chat-{n}", "user"))
        for role in ("user", "assistant") * TURNS:
            said = chance.choices(words, cum_weights=weights, k=WORDS_A_MESSAGE)
            session.messages.append(Message(role, " ".join(said)))
        chinese = "请整理北京的销售报告" * (n % 10 == 0)
        session.messages.append(Message("user", f"report invoice{n} {chinese}"))
        title = session.messages[0].text[:80]
        await store.write(SessionKey(session.id, "user"), journal.next_entries(), title=title)

    for first in range(0, SESSIONS, 8):
        await asyncio.gather(*map(add, range(first, first + 8)))


if __name__ == "__main__":
    outcome = asyncio.run(_measure(sys.argv[1], 9))
    print(markdown(outcome.title, outcome.rows))
