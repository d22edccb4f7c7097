#!/usr/bin/env python3
"""A perfx plugin that reports the traffic of each network interface.

Try it with: perfx devices --plugin examples/plugin/network.py
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

INTERFACES = Path("/sys/class/net")
COUNTERS = {"received_bytes_per_second": "rx_bytes", "sent_bytes_per_second": "tx_bytes"}
MAX_DEVICES = 64


class Rate:
    """Measures how fast a counter in a file has grown since it was last read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last: tuple[float, int] | None = None

    def read(self) -> float | dict[str, str] | None:
        last, self.last = self.last, None
        try:
            now, count = self.last = time.monotonic(), int(self.path.read_text())
        except (OSError, ValueError) as error:
            return {"unavailable": str(error)}
        if last is None or count < last[1]:
            return None
        return (count - last[1]) / (now - last[0])


def describe(interface: Path) -> dict[str, object]:
    return {
        "id": interface.name,
        "kind": "network",
        "name": "Network interface",
        "properties": {"mtu_bytes": int((interface / "mtu").read_text())},
        "metrics": [{"key": key, "scope": "device", "window_ns": 500_000_000} for key in COUNTERS],
    }


def main() -> None:
    interfaces = sorted(path.parent for path in INTERFACES.glob("*/statistics"))[:MAX_DEVICES]
    rates = {
        one.name: {key: Rate(one / "statistics" / file) for key, file in COUNTERS.items()}
        for one in interfaces
    }
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object]
        if request["request"] == "discover":
            answer = {"protocol": 1, "devices": [describe(one) for one in interfaces]}
        else:
            readings = {
                name: {key: rate.read() for key, rate in own.items()} for name, own in rates.items()
            }
            answer = {"sequence": request["sequence"], "readings": readings}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
