"""A SOCKS5 proxy on loopback. Whatever it is asked for, it connects to the one port that it was given."""

import select
import socket
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

_PASSWORD, _BY_NAME = 2, 3


class _Handler(StreamRequestHandler):
    rbufsize = 0

    def _counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def handle(self):
        self.rfile.read(1)
        method = _PASSWORD if _PASSWORD in self._counted() else 0
        self.wfile.write(bytes([5, method]))
        if method:
            self.rfile.read(1)
            login = (self._counted(), self._counted())
            self.wfile.write(bytes([1, login != (b"me", b"right")]))
            if login != (b"me", b"right"):
                return
        by_name = self.rfile.read(4)[3] == _BY_NAME
        self.server.asked.append(self._counted().decode() if by_name else socket.inet_ntoa(self.rfile.read(4)))
        self.rfile.read(2)
        with socket.create_connection(("127.0.0.1", self.server.target)) as target:
            self.wfile.write(bytes([5, 0, 0, 1, *[0] * 6]))
            other = {target: self.request, self.request: target}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class SocksServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.asked = target, []
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
