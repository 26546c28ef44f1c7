"""The network between a client and its database, which can be made slow or lose an answer."""

import asyncio
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """Passes connections on to the server at `url`, from a thread of its own.

    Attributes:
        url: The same address, through the relay.
        delay: The seconds for which each of the server's replies is held back.
        lose_answer_to: The next request with these bytes arrives, and then its connection breaks.
        requests: How many have been passed on.
    """

    def __init__(self, url):
        self.delay, self.lose_answer_to, self.requests = 0, None, 0
        self._target = urlsplit(url)
        self._is_listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._listen()))

    def __enter__(self):
        self._thread.start()
        self._is_listening.wait()
        return self

    def __exit__(self, *exc_info):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _listen(self):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        login, port = self._target.netloc.rpartition("@")[0], server.sockets[0].getsockname()[1]
        self.url = self._target._replace(netloc=f"{login}@127.0.0.1:{port}").geturl()
        self._is_listening.set()
        await self._stopping.wait()
        # asyncio leaks a connection that it has accepted and not yet handed over when the server
        # closes. So accepting stops first, and the hand-over gets the turns that it takes.
        self._loop.remove_reader(server.sockets[0].fileno())
        for _ in range(5):
            await asyncio.sleep(0)
        server.close()

    async def _connect(self, from_client, to_client):
        replies, writers, is_lost = asyncio.Queue(), [to_client], False

        async def pass_requests():
            nonlocal is_lost
            while data := await from_client.read(2**16):
                self.requests += 1
                if self.lose_answer_to and self.lose_answer_to in data:
                    self.lose_answer_to, is_lost = None, True
                to_server.write(data)
            raise ConnectionError

        async def take_replies():
            while (data := await from_server.read(2**16)) and not is_lost:
                replies.put_nowait((self._loop.time() + self.delay, data))
            replies.put_nowait((0, b""))

        async def pass_replies():
            while (reply := await replies.get())[1]:
                await asyncio.sleep(reply[0] - self._loop.time())
                to_client.write(reply[1])
            raise ConnectionError

        try:
            with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
                target = self._target.hostname, self._target.port
                from_server, to_server = await asyncio.open_connection(*target)
                writers.append(to_server)
                async with asyncio.TaskGroup() as group:
                    for part in (pass_requests, take_replies, pass_replies):
                        group.create_task(part())
        finally:
            for writer in writers:
                if self._stopping.is_set():  # The loop will not wait for unsent bytes.
                    writer.transport.abort()
                writer.close()
