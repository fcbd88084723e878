"""An HTTP server on loopback that serves files, optionally with faults."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, and lists those under /bucket/ as S3 does, one per page."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append((self.command, url.path, self.headers.get("Authorization")))
        query = parse_qs(url.query)
        is_listing = "list-type" in query
        body = self.list_objects(query) if is_listing else server.files.get(unquote(url.path))
        status = server.status or (404 if body is None else 200)
        body, headers = body or b"", server.headers
        if len(server.requests) in server.failing_requests:
            status, body = 503, b""
        elif server.supports_ranges and (byte_range := self.headers.get("Range")):
            first, _, last = byte_range.removeprefix("bytes=").partition("-")
            start, stop = int(first), min(int(last or len(body)) + 1, len(body))
            headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"}
            status, body = 206, body[start:stop]
        self.send_response(status)
        for header in {
            "Content-Length": len(body),
            "ETag": compute_digest(body),
            **headers,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            is_truncated = server.truncation_count > 0 and not is_listing
            server.truncation_count -= is_truncated
            self.wfile.write(body[: len(body) // 2] if is_truncated else body)

    do_HEAD = do_PUT = do_GET

    def list_objects(self, query):
        prefix = "/bucket/" + query.get("prefix", [""])[0]
        files = [item for item in self.server.files.items() if item[0].startswith(prefix)]
        index = int(query.get("continuation-token", [0])[0])
        items = "".join(
            f"<Contents><Key>{path.removeprefix('/bucket/')}</Key>"
            f"<ETag>{compute_digest(body)}</ETag><Size>{len(body)}</Size></Contents>"
            for path, body in files[index : index + 1]
        )
        return (
            f"<ListBucketResult><IsTruncated>{str(index + 1 < len(files)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{index + 1}</NextContinuationToken>{items}</ListBucketResult>"
        ).encode()

    def log_message(self, *_):
        pass


@contextmanager
def serve_files(monkeypatch):
    """Yield a running server. Retries of HTTP downloads have no delay."""
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.setattr("veilmatch.io.download.RETRY_DELAYS_SECONDS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.headers, server.status = {}, [], {}, None
        server.truncation_count, server.failing_requests, server.supports_ranges = 0, (), False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
