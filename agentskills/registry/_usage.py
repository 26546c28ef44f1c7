"""Counters for each version, tenant and day, and the ratings that feed two of them."""

import json
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from typing import Any, Literal, TypeAlias

from agentskills.messages import Message
from agentskills.registry._base import VERSIONS_USED
from agentskills.registry._database import Transaction
from agentskills.registry._models import SkillUsage
from agentskills.registry._schema import COUNTERS, key_of
from agentskills.sessions import Session

Rating: TypeAlias = Literal["up", "down"]


def today() -> date:
    return datetime.now(UTC).date()


async def add_usage(db: Transaction, usage: Iterable[SkillUsage]) -> None:
    increments = ", ".join(f"{counter} = {counter} + ?" for counter in COUNTERS)
    for each in sorted(usage, key=repr):  # In one order, so that workers cannot deadlock.
        values = {counter: getattr(each, counter) for counter in COUNTERS}
        row = {
            "skill_key": key_of(each.owner, each.name),
            "number": each.number,
            "tenant_key": key_of(each.tenant),
            "day": (each.day or today()).toordinal(),
        }
        sql = f"UPDATE {{usage}} SET {increments} WHERE {' = ? AND '.join(row)} = ?"
        if not await db.execute(sql, *values.values(), *row.values()):
            await db.insert("usage", **row, tenant=json.dumps(each.tenant), **values)


async def read_usage(
    db: Transaction, owner: str | None, name: str | None, by: Collection[str], days: int | None
) -> list[SkillUsage]:
    """The usage of all of one skill's versions, or of every skill's live and used ones."""
    groups = ", ".join(["s.name", "v.number", *(f"u.{column}" for column in by)])
    which = "s.skill_key = ?"
    if name is None:
        which = "s.owner_key = ? AND (v.state = 'live' OR u.number > 0)"
    rows = await db.query(
        f"SELECT {groups}, {', '.join(f'SUM(u.{counter})' for counter in COUNTERS)} "
        "FROM {skills} s JOIN {versions} v ON v.skill_key = s.skill_key "
        f"{'' if by else 'LEFT'} JOIN {{usage}} u "
        "ON u.skill_key = v.skill_key AND u.number = v.number AND u.day > ? "
        f"WHERE {which} GROUP BY {groups}",
        max(today().toordinal() - days, 0) if days else 0,
        key_of(owner) if name is None else key_of(owner, name),
    )
    columns = ["name", "number", *by, *COUNTERS]
    found = [_as_usage(owner, dict(zip(columns, row, strict=True))) for row in rows]
    return sorted(found, key=lambda u: (u.name, u.number, u.tenant or "", u.day or date.min))


async def set_rating(
    db: Transaction, session: Session, answer: Message, rating: Rating | None
) -> None:
    """An earlier rating of the answer is taken out of the day on which it was counted."""
    row = {"session_key": key_of(session.user_id, session.id), "answer_key": key_of(answer.id)}
    this = "WHERE session_key = ? AND answer_key = ?"
    if not await db.execute(f"UPDATE {{ratings}} SET day = day {this}", *row.values()):  # Locks it.
        await db.insert("ratings", **row, day=today().toordinal())
    [(earlier, day)] = await db.query(f"SELECT rating, day FROM {{ratings}} {this}", *row.values())
    await db.execute(f"UPDATE {{ratings}} SET rating = ? {this}", rating, *row.values())
    used = answer.metadata.get(VERSIONS_USED, {"versions": []})
    changes = [
        SkillUsage(
            owner=owner,
            name=name,
            number=number,
            tenant=used["tenant"],
            day=date.fromordinal(day),
            thumbs_up=(rating == "up") - (earlier == "up"),
            thumbs_down=(rating == "down") - (earlier == "down"),
        )
        for owner, name, number in used["versions"]
    ]
    await add_usage(db, changes)


async def read_ratings(db: Transaction, session: Session) -> dict[str, Rating]:
    sql = "SELECT answer_key, rating FROM {ratings} WHERE session_key = ? AND rating IS NOT NULL"
    given = dict(await db.query(sql, key_of(session.user_id, session.id)))
    answers = [each.id for each in session.messages if given and each.role == "assistant"]
    return {id: given[key] for id in answers if (key := key_of(id)) in given}


def _as_usage(owner: str | None, row: dict[str, Any]) -> SkillUsage:
    return SkillUsage(
        owner=owner,
        name=json.loads(row["name"]),
        number=row["number"],
        tenant=json.loads(row.get("tenant", "null")),
        day=date.fromordinal(row["day"]) if "day" in row else None,
        **{counter: int(row[counter] or 0) for counter in COUNTERS},
    )
