"""What lies between the app and a real model server, on loopback: TLS, distance and a proxy.

Each relay leads to the one port that it was given, whatever a client asks for.
"""

import asyncio
import ssl
import threading
from contextlib import suppress

import trustme


class Relay:
    """`opened` counts its connections, and `received` has all that clients sent through it."""

    tls = None
    idle_seconds = None  # after which it closes a connection whose client says nothing

    def __init__(self, target):
        self.opened = 0
        self.received = bytearray()
        self._target = target
        self._clients = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.hang_up()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def hang_up(self):
        """Close every connection, as a server does with idle ones."""

        async def close():
            for client in self._clients:
                client.cancel()
            await asyncio.gather(*self._clients, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()

    async def _admit(self, reader, writer):
        return True

    def _due(self, accepted, outward):
        """When bytes that are read now reach the other side."""
        return 0

    async def _serve(self, reader, writer):
        self._clients.add(task := asyncio.current_task())
        self.opened += 1
        accepted, ends = self._loop.time(), [writer]
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                if await self._admit(reader, writer):
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                    ends.append(far_writer)
                    await asyncio.gather(
                        self._carry(reader, far_writer, accepted, True),
                        self._carry(far_reader, writer, accepted, False),
                    )
        finally:
            for end in ends:
                end.transport.abort()
            self._clients.discard(task)

    async def _carry(self, reader, writer, accepted, outward):
        on_the_way, patience = asyncio.Queue(), self.idle_seconds if outward else None

        async def take():
            with suppress(OSError):
                while data := await asyncio.wait_for(reader.read(1 << 16), patience):
                    self.received += data if outward else b""
                    on_the_way.put_nowait((self._due(accepted, outward), data))
            on_the_way.put_nowait((self._due(accepted, outward), b""))

        async def give():
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - self._loop.time())
                if not data or writer.is_closing():
                    return writer.close()
                writer.write(data)

        await asyncio.gather(take(), give())


class Secured(Relay):
    """TLS, with a certificate for `name` from `authority`."""

    def __init__(self, target, authority: trustme.CA, name="127.0.0.1", idle_seconds=None):
        super().__init__(target)
        self.idle_seconds = idle_seconds
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(self.tls)


class Distant(Relay):
    """Loopback connects at once, so a client's first bytes also wait out the TCP handshake's round trip."""

    def __init__(self, target, round_trip):
        super().__init__(target)
        self._round_trip = round_trip

    def _due(self, accepted, outward):
        return max(self._loop.time(), accepted + self._round_trip * outward) + self._round_trip / 2


class Proxy(Relay):
    """Takes CONNECT from a client that sends `login`. `asked` has each request's head."""

    def __init__(self, target, login=""):
        super().__init__(target)
        self.asked = []
        self._login = login

    async def _admit(self, reader, writer):
        self.asked.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        admitted = head.startswith("CONNECT ") and self._login in head
        refusal = b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if admitted else refusal)
        return admitted
