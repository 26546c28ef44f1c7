"""Searching and renaming, on each store."""

import asyncio

import pytest

from agentskills import Message
from agentskills.errors import SessionBusyError, SessionNotFoundError
from agentskills.sessions import Entry, MemorySessionStore, SessionKey
from agentskills.sessions._listing import rename, search
from agentskills.sessions._words import MAX_WORDS
from tests.sessions.conftest import say

TEXTS = {
    "en": ("The Café's INVOICES_2024 are due, o'clock", ["cafe", "invoice DUE", "2024", "the"]),
    "zh": ("请帮我整理北京的销售报告Q3", ["北京", "销售报告", "销", "告", "q3", "报告 整理"]),
    "ja": ("東京のレポートをまとめて", ["レポート", "ﾚﾎﾟｰﾄ", "まとめ"]),
    "ko": ("보고서를 작성해 주세요", ["보고서", "작성"]),
    "th": ("ช่วยสรุปรายงานให้หน่อย", ["รายงาน"]),
    "ar": ("اقرأ والكِتَاب الجديد", ["كتاب", "الكتاب", "اقرا"]),
    "he": ("קראתי את הַסֵּפֶר", ["ספר"]),
    "hi": ("हिन्दी किताब", ["किताब"]),
    "ru": ("Годовой ОТЧЁТ достопримечательности", ["отчет", "достопримечательности"]),
    "de": ("Straße İstanbul ılık \ud83d\0", ["STRASSE", "istanbul", "ILIK"]),
}


async def ids(store, query, user="ann", limit=100, **options):
    found = await search(store, user, query, limit, **{"seconds": 60, **options})
    assert found.is_complete
    return [info.id for info in found.sessions]


async def check_every_script(store):
    for id, (text, _) in TEXTS.items():
        await say(store, id, "ann", "x " * 100)  # So that the title does not have them.
        await say(store, id, "ann", text)
        await say(store, f"bob-{id}", "bob", text)
    assert await ids(store, "北京", "bob") == ["bob-zh"]
    for id, (_, queries) in TEXTS.items():
        for query in queries:
            assert await ids(store, query) == [id], query
    for query in ("voice", "cafe 北京", "京北", "*", "' OR 1 --", '"zz":* & -(', "%", "\ud83d"):
        assert await ids(store, query) == [], query


async def test_words_are_found_in_any_script_and_only_the_users_own(store):
    await check_every_script(store)


async def test_a_store_without_an_index_is_read_through():
    class Plain(MemorySessionStore):
        async def _word_index(self):
            return None

    await check_every_script(store := Plain())
    assert await search(store, "ann", "cafe", 10, seconds=-1) == ([], False)


async def test_the_index_follows_changes_and_comes_in_pages(store):
    for id in "abc":
        await say(store, id, "ann", "apple")
    [c, b] = (await search(store, "ann", "apple", 2)).sessions
    assert (c.id, b.id, await ids(store, "apple", after=b)) == ("c", "b", ["a"])
    async with store.open("a", "ann") as session:
        session.messages = [Message("user", "pear"), Message("assistant", "plum")]
        session.messages.append(Message("user", "hidden", metadata={"context": True}))
    await rename(store, SessionKey("b", "ann"), "Quince")
    await store.delete("c", "ann")
    answers = await asyncio.gather(*(ids(store, q) for q in ("apple", "plum", "quince", "hidden")))
    assert answers == [["b"], ["a"], ["b"], []]


async def test_a_search_that_runs_out_of_time_goes_on_at_the_next(store):
    for id in "ab":
        await say(store, id, "ann", "apple")
    found = [await search(store, "ann", "apple", 10, seconds=-1) for _ in range(2)]
    assert [([i.id for i in each.sessions], each.is_complete) for each in found] == [
        (["b"], False),
        (["b", "a"], True),
    ]


async def test_neither_a_damaged_nor_a_huge_session_stops_a_search(store):
    await say(store, "damaged", "ann", "apple")
    await store.write(SessionKey("damaged", "ann"), [Entry("journal", 1, "{")])
    await say(store, "huge", "ann", " ".join(f"{n}{'long' * 6}" for n in range(MAX_WORDS + 500)))
    await say(store, "huge", "ann", "apple")
    # MariaDB finds nothing for a moment while it writes so many new words to its index.
    async with asyncio.timeout(30):
        while not (found := await ids(store, "apple")):
            await asyncio.sleep(0.05)
    assert found == ["huge", "damaged"]


async def test_a_name_given_during_a_call_is_stored_at_once_and_stays(store):
    key = SessionKey("s", "ann")
    await say(store, *key, "Opening")
    for _ in range(2):
        async with store.open(*key) as session:
            await rename(store, key, "Mine")
            assert (await store.info(key)).title == "Mine"
            session.messages.append(Message("assistant", "Answer"))
            with pytest.raises(SessionBusyError):
                await rename(store, key, "")
        await store.touch(*key)
        assert (await store.info(key)).title == "Mine"
        await rename(store, key, "")
        assert (await store.info(key)).title == "Opening"
    with pytest.raises(SessionNotFoundError):
        await rename(store, SessionKey("s", "bob"), "Mine")
