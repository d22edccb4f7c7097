"""Reads the devices that a program uses, around one call.

Nothing here imports a framework, initializes a device or waits for one while the program runs.
"""

from __future__ import annotations

from perfx import _cuda, _jax, _plugins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class Reading(Protocol):
        def stop(self) -> None: ...

        def figures(self) -> dict[str, Any]:
            """Returns the fields of a `GPUResult`, or of an `AcceleratorResult`."""


NO_GPU = "gpu is False, or the program had not used a GPU through PyTorch when the call began"
NO_ACCELERATOR = "accelerator is False, or neither JAX nor a plugin has a device"


def required_modules(gpu: bool, accelerator: bool) -> list[str]:
    """Returns the modules without which no device can be in use. A plugin needs none."""
    if accelerator and _plugins.backend():
        return []
    return [name for name, is_read in (("torch", gpu), ("jax", accelerator)) if is_read]


class Readings:
    """The extension calls `stop` at the call's end, and swallows any failure of it."""

    def __init__(self, gpu: Reading | None, accelerator: Reading | None) -> None:
        self.gpu = gpu
        self.accelerator = accelerator

    def stop(self) -> bool:
        """Returns whether a GPU is in use."""
        for reading in (self.gpu, self.accelerator):
            if reading:
                reading.stop()
        return self.gpu is not None


class Guarded:
    """Turns the failure of a reading into the reason why its figures are unavailable."""

    def __init__(self, kind: Any, source: object) -> None:
        self._kind = kind
        self._failure: str | None = None
        self._reading: Reading = self._try(lambda: kind(source))

    def _try(self, action: Any) -> Any:
        try:
            return None if self._failure else action()
        except Exception as error:
            self._failure = f"{self._kind.SOURCE} has failed with {error!r:.200}"
            return None

    def stop(self) -> None:
        self._try(lambda: self._reading.stop())

    def figures(self) -> dict[str, Any]:
        return self._try(lambda: self._reading.figures()) or {"reason": self._failure}


def start_readings(gpu: bool, accelerator: bool) -> Readings | None:
    of_accelerator = None
    if accelerator and (backend := _plugins.backend()):
        of_accelerator = Guarded(_plugins.PluginReading, backend)
    elif accelerator and (jax := _jax.jax_in_use()):
        of_accelerator = Guarded(_jax.JaxReading, jax)
    cuda = _cuda.cuda_to_read() if gpu else None
    of_gpu = Guarded(_cuda.CudaReading, cuda) if cuda else None
    return Readings(of_gpu, of_accelerator) if of_gpu or of_accelerator else None
