"""A fake of the TPU runtime's metrics service, on a real gRPC server.

It prints its pid and its port. Each line of input names how it behaves from then on, and is
answered with the number of requests so far.
"""

import os
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

# These rows describe two v3 chips. Memory is reported for each core, and the duty cycle for each
# chip. The rows are out of order on purpose.
ROWS = {
    b"tpu.runtime.hbm.memory.usage.bytes": {3: 400, 0: 0, 2: 300, 1: 200},
    b"tpu.runtime.hbm.memory.total.bytes": dict.fromkeys(range(4), 16 << 30),
    b"tpu.runtime.tensorcore.dutycycle.percent": {1: 12.5, 0: 87.5},
}
mode, requests = "well", 0


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def row(device, value):
    attribute = nested(1, b"device-id") + nested(2, b"\x18" + varint(device))
    is_real = isinstance(value, float)
    gauge = b"\x09" + struct.pack("<d", value) if is_real else b"\x10" + varint(value)
    return nested(3, nested(1, attribute) + nested(2, b"\x08\x01") + nested(3, gauge))


def answer(request, context):
    global requests
    requests += 1
    name = request[2:]
    assert request == nested(1, name)
    if mode == "idle":
        context.abort(grpc.StatusCode.UNAVAILABLE, "no workload")
    elif mode == "partial" and b"dutycycle" in name:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such metric")
    elif mode == "silent":
        ended = threading.Event()
        if context.add_callback(ended.set):
            ended.wait()
    elif mode == "huge":
        return nested(1, nested(2, b"x" * 3_000_000))
    elif mode == "junk":
        return b"\xff" * 30
    return nested(1, nested(1, name) + b"".join(row(*one) for one in ROWS[name].items()))


methods = {"GetRuntimeMetric": grpc.unary_unary_rpc_method_handler(answer)}
service = "tpu.monitoring.runtime.RuntimeMetricService"
server = grpc.server(
    ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(service, methods)]
)
# Google's own client connects with local credentials.
port = server.add_secure_port("127.0.0.1:0", grpc.local_server_credentials())
server.start()
print(os.getpid(), port, sep="\n", flush=True)
for line in sys.stdin:
    mode = line.strip()
    print(requests, flush=True)
