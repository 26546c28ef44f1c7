"""Providers' failures as our errors. Each text continues "The model <name> …"."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic_core import from_json

from agentskills.errors import ContextLengthError, ModelError

_TOO_LONG = re.compile(
    r"context[ _]?(length|window|size)|prompt is too long|input is too long|too many input tokens",
    re.IGNORECASE,
)
_CAUSES = {
    401: "did not accept the API key",
    403: "denied access",
    404: "was not found; check its name and address",
    429: "is over its rate limit or quota",
}


def failure_for_status(status: int, body: str, headers: Mapping[str, str]) -> ModelError:
    detail = body
    with suppress(ValueError):
        detail = _message_in(from_json(body))
    if status in (400, 413, 422) and _TOO_LONG.search(body):
        return ContextLengthError(f"cannot take so long a request: {detail}", status=status)
    cause = _CAUSES.get(status, "failed" if status >= 500 else "refused the request")
    # An exhausted quota is a 429 too, but waiting does not help.
    passing = (status in (408, 429) or status >= 500) and "insufficient_quota" not in body
    return ModelError(
        f"{cause} (HTTP {status}): {detail}",
        status=status,
        retryable=passing,
        retry_after=_retry_after(headers.get("retry-after", "")),
    )


def failure_in_stream(error: Any) -> ModelError:
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return failure_for_status(code, _message_in(error), {})
    if _TOO_LONG.search(str(error)):
        return failure_for_status(400, f"{code}: {_message_in(error)}", {})
    return ModelError(f"reported an error: {_message_in(error)}", retryable=True)


def _message_in(body: Any) -> str:
    if isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        return _message_in(inner)
    return str(body)


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
