"""An OTLP/HTTP collector on loopback, which decodes with OpenTelemetry's own library."""

import http.server
import os
import ssl
import subprocess
import sys
import threading

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.trace.v1 import trace_pb2 as trace

spans = []
# The answers to the next requests: a status, "hang" or "reject one". After those, it answers 200.
script = []


def plain(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer, response = script.pop(0) if script else 200, service.ExportTraceServiceResponse()
        if answer == "hang":
            threading.Event().wait()
        if answer == "reject one":
            answer, response.partial_success.rejected_spans = 200, 1
        if answer == 200:
            self.keep(service.ExportTraceServiceRequest.FromString(body))
        self.send_response(answer)
        self.send_header("content-length", response.ByteSize())
        self.end_headers()
        self.wfile.write(response.SerializeToString())

    def keep(self, request):
        for group in request.resource_spans:
            spans.extend(
                {
                    "path": self.path,
                    "headers": {name.lower(): value for name, value in self.headers.items()},
                    "resource": plain(group.resource.attributes),
                    "scope": scope.scope.name,
                    "ids": [span.trace_id.hex(), span.span_id.hex()],
                    "name": span.name,
                    "kind": trace.Span.SpanKind.Name(span.kind),
                    "status": trace.Status.StatusCode.Name(span.status.code),
                    "start_ns": span.start_time_unix_nano,
                    "end_ns": span.end_time_unix_nano,
                    "attributes": plain(span.attributes),
                }
                for scope in group.scope_spans
                for span in scope.spans
            )

    def log_message(self, *_):
        pass


def start(folder=None):
    """Starts the collector, and returns its port.

    Given a folder, it uses TLS, and leaves its certificate there.
    """
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    if folder:
        openssl = os.path.join(sys.prefix, "bin/openssl")
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=collector"
            " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
            " -keyout key.pem -out certificate.pem"
        )
        subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{folder}/certificate.pem", f"{folder}/key.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
