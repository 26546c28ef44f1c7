"""`channel_binding=require`, which asyncpg lacks.

Channel binding proves that the holder of the server's certificate knows the password. One login
here gets that proof, and the driver's connections then accept no other certificate.
"""

import asyncio
import ssl
import struct

from anyio import to_thread

from agentskills._internal.address import Address
from agentskills._internal.extras import import_extra
from agentskills._internal.process import write_if_open
from agentskills._internal.sql_pool import DatabaseError

_SSL_REQUEST = struct.pack("!ii", 8, 80877103)
_PROTOCOL_3 = struct.pack("!i", 3 << 16)
_MECHANISM = "SCRAM-SHA-256-PLUS"
_SASL, _SASL_CONTINUE, _SASL_FINAL = 10, 11, 12
_MAX_MESSAGE_BYTES = 2**14


async def proven_certificate(
    address: Address, tls: ssl.SSLContext, login: dict[str, str], password: str
) -> bytes:
    """The server's certificate, in DER. `login` has the fields of the start-up message."""
    scramp = await import_extra("scramp", "channel_binding=require", "postgres")
    reader, writer = await asyncio.open_connection(address.host, address.port)

    def refusal(cause: str) -> DatabaseError:
        return DatabaseError(
            f"PostgreSQL at {address.netloc}, with channel_binding=require: {cause}"
        )

    async def exchange(kind: bytes, body: bytes, expected: int) -> str:
        write_if_open(writer, kind + struct.pack("!i", len(body) + 4) + body)
        kind, size = struct.unpack("!ci", await reader.readexactly(5))
        answer = await reader.readexactly(min(max(size - 4, 0), _MAX_MESSAGE_BYTES))
        if kind == b"E":
            fields = {field[:1]: field[1:] for field in answer.decode(errors="replace").split("\0")}
            raise refusal(fields.get("M", "the login was refused."))
        if kind != b"R" or int.from_bytes(answer[:4]) != expected:
            raise refusal("the server does not check the password by SCRAM.")
        return answer[4:].decode(errors="replace")

    try:
        write_if_open(writer, _SSL_REQUEST)
        if await reader.read(2) != b"S":
            raise refusal("the server does not offer TLS.")
        await writer.start_tls(tls, server_hostname=address.host)
        connection: ssl.SSLObject = writer.get_extra_info("ssl_object")
        fields = "".join(f"{name}\0{value}\0" for name, value in login.items()) + "\0"
        if _MECHANISM not in (await exchange(b"", _PROTOCOL_3 + fields.encode(), _SASL)).split(
            "\0"
        ):
            raise refusal("the server does not offer channel binding.")
        binding = "tls-server-end-point", connection
        scram = scramp.ScramClient([_MECHANISM], login["user"], password, binding)
        first = scram.get_client_first().encode()
        opening = f"{_MECHANISM}\0".encode() + struct.pack("!i", len(first)) + first
        scram.set_server_first(await exchange(b"p", opening, _SASL_CONTINUE))
        proof = await to_thread.run_sync(scram.get_client_final, abandon_on_cancel=True)
        scram.set_server_final(await exchange(b"p", proof.encode(), _SASL_FINAL))
        write_if_open(writer, b"X" + struct.pack("!i", 4))
        return connection.getpeercert(binary_form=True) or b""
    except scramp.ScramException as error:
        raise refusal(str(error)) from None
    finally:
        writer.transport.abort()
