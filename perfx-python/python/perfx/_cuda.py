"""Reads the GPU that PyTorch is using."""

from __future__ import annotations

import functools
import time

from perfx_worker.frameworks import cuda_in_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A GPU updates its utilization and its power at most this often.
LOAD_PERIOD_NS = 100_000_000


def cuda_to_read() -> Any:
    """An event must not be recorded while a CUDA graph is being captured."""
    cuda = cuda_in_use()
    return None if cuda is None or cuda.is_current_stream_capturing() else cuda


@functools.lru_cache(maxsize=16)
def load_of(cuda: Any, device: int, _period: int) -> dict[str, Any]:
    try:
        return {
            "utilization_percent": float(cuda.utilization(device)),
            "power_watts": cuda.power_draw(device) / 1_000,
        }
    except Exception as error:
        return {"reason": f"PyTorch needs nvidia-ml-py or amdsmi to read this: {error!r:.200}"}


class CudaReading:
    """Puts an event into the current stream before a call, and another after it."""

    SOURCE = "PyTorch's CUDA"

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._device = cuda.current_device()
        self._stream = cuda.current_stream()
        self._start = self._record_event()

    def _record_event(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def stop(self) -> None:
        if self._cuda.is_current_stream_capturing():
            raise RuntimeError("the call has ended during the capture of a CUDA graph")
        self._end = self._record_event()
        self._figures = {
            "availability": "supported",
            "vram_allocated_bytes": self._cuda.memory_allocated(self._device),
            "vram_peak_bytes": self._cuda.max_memory_allocated(self._device),
            **load_of(self._cuda, self._device, time.monotonic_ns() // LOAD_PERIOD_NS),
        }

    def figures(self) -> dict[str, Any]:
        """Waits until the GPU has done the work that the call has queued."""
        self._end.synchronize()
        return {**self._figures, "kernel_time_ns": round(1e6 * self._start.elapsed_time(self._end))}
