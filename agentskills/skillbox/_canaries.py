"""Which users get a canary version in place of a skill's stable one."""

import hashlib
from collections.abc import Callable

from agentskills.bundle import SkillSummary
from agentskills.sessions import Session
from agentskills.sessions._session import root_of
from agentskills.skillbox._snapshot import Snapshot
from agentskills.skillbox._view import SkillEntry, View


def with_canaries(
    view: View,
    shared: Snapshot,
    own: Snapshot | None,
    session: Session,
    permits: Callable[[Session, SkillSummary], bool],
) -> View:
    """`own` is the tenant's snapshot. Its skills hide shared ones, and their canaries too."""
    hidden = own.everything.entries if own else {}
    candidates = [entry for name, entry in shared.canaries.items() if name not in hidden]
    candidates += own.canaries.values() if own else ()
    chosen = [e for e in candidates if _is_in_share(e, session) and permits(session, e.summary)]
    return shared.view_with(view, tuple(chosen)) if chosen else view


def _is_in_share(canary: SkillEntry, session: Session) -> bool:
    """The same on every worker. A user stays in a share that grows, and each skill draws anew."""
    who = root_of(session).id if session.user_id is None else session.user_id
    drawn = hashlib.sha256(ascii((canary.summary.name, str(who))).encode()).digest()
    return int.from_bytes(drawn[:8]) < canary.share * 2**64
