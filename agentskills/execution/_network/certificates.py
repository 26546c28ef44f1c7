"""The authorities that the host trusts, and the proxy's own. Everything here blocks."""

import functools
import os
import re
import ssl
from pathlib import Path

from agentskills.errors import ConfigurationError, MissingExtraError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_FURTHER_FILES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_MAX_REMEMBERED_HOSTS = 256


def trusted_by_host() -> str:
    """As PEM. Only certificates are taken, since such a file can hold a private key too."""
    defaults = ssl.get_default_verify_paths()
    further = [os.environ.get(name) for name in _FURTHER_FILES]
    files = [os.environ.get(defaults.openssl_cafile_env) or defaults.cafile, *further]
    paths = [Path(file) for file in dict.fromkeys(files) if file]
    # Folders are as OpenSSL reads them, with each certificate under its hash.
    folders = [path for path in paths if path.is_dir()]
    folders += map(Path, filter(None, [defaults.capath]))
    paths = [path for path in paths if path not in folders]
    paths += [path for each in folders for path in each.glob("????????.[0-9]") if path.exists()]
    try:
        texts = [path.read_text("ascii", errors="ignore") for path in paths]
    except OSError as error:
        raise ConfigurationError(f"The host's CA certificates cannot be read: {error}") from None
    if not (found := [pem for text in texts for pem in _CERTIFICATE.findall(text)]):
        raise ConfigurationError("This machine has no CA certificates. Set SSL_CERT_FILE.")
    return "".join(f"{pem}\n" for pem in dict.fromkeys(found))


class Authority:
    """Lets the proxy answer as a secret's domain. Only this process's commands trust it."""

    def __init__(self) -> None:
        try:
            import trustme
        except ModuleNotFoundError as error:
            raise MissingExtraError("allow(secrets=)", "secrets") from error
        self._ca = trustme.CA(
            path_length=0, organization_name="agentskills", organization_unit_name="Sandbox proxy"
        )
        self.certificate = self._ca.cert_pem.bytes().decode()
        self.context_for = functools.lru_cache(_MAX_REMEMBERED_HOSTS)(self._make_context)

    def _make_context(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        self._ca.issue_cert(host).configure_cert(context)
        return context
