"""TLS to PostgreSQL, from the address, the variables and the files that libpq reads.

asyncpg reads most of them too, but on the event loop, and with weaker rules than libpq's.
"""

import configparser
import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from agentskills.errors import ConfigurationError

VARIABLES = {
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcert": "PGSSLCERT",
    "sslkey": "PGSSLKEY",
    "sslpassword": "",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "sslnegotiation": "PGSSLNEGOTIATION",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
}
"""Each option, and the variable that applies if the address lacks the option."""

_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "ssl_min_protocol_version": ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"),
    "sslnegotiation": ("postgres", "direct"),
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer"),
}


def check_choices(options: Mapping[str, str]) -> None:
    for name, choices in _CHOICES.items():
        if options.get(name, choices[0]) not in choices:
            raise ConfigurationError(f"{name} is one of {', '.join(choices)}.")


class PostgresTLS:
    """What a connection must have. Reads files, so make it in a thread.

    Args:
        options: The address's options.
        insist: Verify the server, whatever `sslmode` says.
    """

    def __init__(self, options: Mapping[str, str], *, insist: bool) -> None:
        given = {name: os.environ.get(variable, "") for name, variable in VARIABLES.items()}
        given |= {**_service(), **options}
        self._given = given = {name: value for name, value in given.items() if value}
        check_choices(given)
        self.needs_binding = given.get("channel_binding") == "require"
        mode = given.get("sslmode", "require" if os.getenv("PGREQUIRESSL") == "1" else "prefer")
        is_system = given.get("sslrootcert") == "system"
        is_needed = is_system or self.needs_binding or given.get("sslnegotiation") == "direct"
        if mode == "disable" and is_needed and not insist:
            raise ConfigurationError(
                "sslmode=disable contradicts sslrootcert=system, channel_binding=require and "
                "sslnegotiation=direct. Check the address and the PG… variables."
            )
        if insist or is_system:
            mode = "verify-full"
        elif mode in ("allow", "prefer"):
            mode = "require" if is_needed else "prefer"
        self.mode = mode
        # Where plain text would do, only an authority in the address is worth a refusal.
        is_verifiable = mode != "prefer" or "sslrootcert" in options
        self._authority = None
        if is_verifiable and not is_system:
            self._authority = self._file("sslrootcert", "root.crt")

    def context(self, only_certificate: bytes | None = None) -> ssl.SSLContext:
        """With `only_certificate`, one that trusts this certificate and no authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._given.get("ssl_min_protocol_version") == "TLSv1.3":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        try:
            if only_certificate:
                context.check_hostname = False
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                context.load_verify_locations(cadata=only_certificate)
            else:
                self._trust(context)
            if certificate := self._file("sslcert", "postgresql.crt"):
                key, password = self._file("sslkey", "postgresql.key"), "sslpassword"
                context.load_cert_chain(certificate, key, self._given.get(password, ""))
        except OSError as error:
            raise ConfigurationError(
                f"Cannot read the file of sslrootcert, sslcrl, sslcert or sslkey: {error}"
            ) from None
        return context

    def _trust(self, context: ssl.SSLContext) -> None:
        if self._authority:
            context.check_hostname = self.mode == "verify-full"
            context.load_verify_locations(self._authority)
        elif self.mode.startswith("verify-"):
            context.load_default_certs()  # These sign for anyone, so the host is always checked.
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return
        revoked, folder = self._file("sslcrl", "root.crl"), self._given.get("sslcrldir")
        if revoked or folder:
            context.load_verify_locations(revoked, folder)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN

    def _file(self, option: str, default_name: str) -> str | None:
        default = os.path.expanduser(f"~/.postgresql/{default_name}")
        return self._given.get(option) or (default if os.path.exists(default) else None)


def _service() -> dict[str, str]:
    """The TLS options of the service that PGSERVICE names."""
    if not (name := os.environ.get("PGSERVICE")):
        return {}
    own = os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")
    shared = Path(os.environ.get("PGSYSCONFDIR", "/etc/postgresql-common"), "pg_service.conf")
    for path in (own, shared):
        services = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            services.read(path)
        except (configparser.Error, UnicodeError):  # Their text may quote a password.
            raise ConfigurationError(f"Cannot read the service file {path}.") from None
        if name in services:
            return {key: value for key, value in services[name].items() if key in VARIABLES}
    raise ConfigurationError(f"PGSERVICE names {name!r}, which is not in {own} or {shared}.")
