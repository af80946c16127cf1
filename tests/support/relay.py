"""A TCP relay on loopback that breaks a connection on request, as a network would."""

import contextlib
import socket
import threading


class Relay:
    """Passes bytes to and from `address`. Setting `break_at` breaks one connection:

    "request" hangs up once the first piece of a request is passed on, so the client's retry may
    overtake it. "reply" passes on half of a reply's first piece, and hangs up once `gate` is set.
    """

    def __init__(self, address):
        self.break_at = None
        self.breaks = 0
        self.gate = threading.Event()
        self.gate.set()
        self._address = address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(self._address) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(
                target=self._pump, args=(server, client, "reply"), daemon=True
            )
            replies.start()
            self._pump(client, server, "request")
            replies.join()

    def _pump(self, source, target, direction):
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 20):
                if self.break_at != direction:
                    target.sendall(piece)
                    continue
                self.break_at = None
                self.breaks += 1
                if direction == "request":
                    source.shutdown(socket.SHUT_RDWR)
                    target.sendall(piece)
                else:
                    target.sendall(piece[: len(piece) // 2])
                    self.gate.wait()
                break
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
