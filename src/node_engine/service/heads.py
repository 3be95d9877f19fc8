"""Bounds a request's address and headers, which uvicorn's fast parser would gather without end."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from node_engine.service.wire import failure, scrubbed

MAX_HEAD = 64 * 2**10

_BODY = scrubbed(failure(431, f"The address and headers are larger than {MAX_HEAD >> 10} KB. Send data in the body."))
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b" % (len(_BODY), _BODY)
)


class BoundedProtocol(HttpToolsProtocol):
    _room = MAX_HEAD  # bytes that the parser may yet take before it hands something over

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if not self._room:
                self.transport.write(_REFUSAL)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._room = MAX_HEAD
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD
        super().on_body(body)
