"""A TCP proxy on loopback that counts round trips, and can slow them down or stall them."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class TcpProxy(socketserver.ThreadingTCPServer):
    """A round trip ends each time that the server starts to answer what the client has sent."""

    daemon_threads = True

    def __init__(self, url, delay):
        super().__init__(("127.0.0.1", 0), _Relay)
        parts = urlsplit(url)
        login, at, _ = parts.netloc.rpartition("@")
        self.target = parts.hostname, parts.port
        self.url = parts._replace(netloc=f"{login}{at}127.0.0.1:{self.server_address[1]}").geturl()
        self.delay = delay
        self.round_trips = 0
        self.counting = threading.Lock()
        self.flowing = threading.Event()
        self.flowing.set()

    @contextmanager
    def stalled(self):
        """Keep connections open, and pass nothing on."""
        self.flowing.clear()
        try:
            yield
        finally:
            self.flowing.set()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, asked = self.server, self.request, False
        with suppress(ConnectionError), socket.create_connection(proxy.target) as server:
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                proxy.flowing.wait()
                if source is server and asked:
                    with proxy.counting:
                        proxy.round_trips += 1
                    time.sleep(proxy.delay)
                asked = source is client
                (server if asked else client).sendall(data)


@contextmanager
def running_tcp_proxy(url, *, delay=0.0):
    """Yield a proxy whose `url` leads to `url`, adding `delay` seconds to each round trip."""
    with TcpProxy(url, delay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
