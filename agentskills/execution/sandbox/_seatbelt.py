from collections.abc import Sequence
from typing import Any

from agentskills.execution.sandbox._base import Policy
from agentskills.execution.sandbox._launched import LaunchedSandbox

_BASE_PROFILE = """\
(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version") (sysctl-name "kern.hostname")
  (sysctl-name "kern.maxfilesperproc") (sysctl-name "kern.usrstack64"))
(allow ipc-posix-sem)
(allow file-read-metadata)
(allow file-read* (literal "/") (subpath "/System/Library") (subpath "/Library/Frameworks")
  (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/opt/homebrew/Cellar")
  (subpath "/usr/local/Cellar") (subpath "/private/var/db/timezone")
  (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"""
_NETWORK_PROFILE = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"""


class SeatbeltSandbox(LaunchedSandbox):
    """macOS's `sandbox-exec`. Untested: it has never been run on a Mac."""

    name = "sandbox-exec (untested)"

    def _confinement(self, command: Sequence[str], policy: Policy) -> dict[str, Any]:
        profile = _BASE_PROFILE + (_NETWORK_PROFILE if policy.network else "")
        # Paths travel as parameters, so no character in them can alter the profile.
        parameters = []
        grants = [(path, "file-read*") for path in policy.read]
        grants += [(path, "file-read* file-write*") for path in policy.write]
        for number, (path, rights) in enumerate(grants):
            profile += f'(allow {rights} (subpath (param "P{number}")))\n'
            parameters += ["-D", f"P{number}={path}"]
        return {"command": ["/usr/bin/sandbox-exec", "-p", profile, *parameters, "--", *command]}
