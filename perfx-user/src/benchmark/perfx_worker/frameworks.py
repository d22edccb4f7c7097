"""Waits for the work that PyTorch, JAX or TensorFlow has queued on a device.

This module imports no framework and initializes no device that the program has not used. Each
`wait_for_...` function returns a function that waits, or None if there is nothing to wait for.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

MAX_OBJECTS = 256


def cuda_in_use() -> Any:
    """Returns `torch.cuda`, which serves AMD's GPUs too, or None if the program has not used it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def wait_for_torch() -> Callable[[Any], object] | None:
    torch = sys.modules.get("torch")
    kinds = [getattr(torch, name, None) for name in ("cuda", "xpu")]
    used = [kind for kind in kinds if kind is not None and kind.is_initialized()]

    def wait(_: Any) -> None:
        for kind in used:
            # Waiting for a device that was never used would allocate memory on it.
            others = [one for one in range(kind.device_count()) if kind.memory_reserved(one)]
            for device in {kind.current_device(), *others}:
                kind.synchronize(device)

    return wait if used else None


def arrays_in(result: Any, array_type: type) -> list[Any]:
    """Returns every array in a result, or an empty list if a short search cannot be sure of that.

    The search is short because it is part of the timed batch.
    """
    objects = [result]
    arrays = []
    for one in objects:
        if isinstance(one, array_type):
            arrays.append(one)
        elif isinstance(one, (list, tuple, dict)) and len(objects) + len(one) <= MAX_OBJECTS:
            objects.extend(one.values() if isinstance(one, dict) else one)
        elif not isinstance(one, (int, float, str, type(None))):
            return []
    return arrays


def wait_for_jax() -> Callable[[Any], object] | None:
    jax: Any = sys.modules.get("jax")
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True)
    if not (hasattr(jax, "block_until_ready") and has_started):
        return None

    def wait(result: Any) -> None:
        # If the result yields no arrays, the function may have stored its arrays anywhere, so this
        # waits for all live arrays.
        arrays = arrays_in(result, jax.Array) or jax.live_arrays()
        jax.block_until_ready([array for array in arrays if not array.is_deleted()])

    return wait


def wait_for_tensorflow() -> Callable[[Any], object] | None:
    module: Any = sys.modules.get("tensorflow.python.eager.context")
    context = module and module.context_safe()
    devices = context and context.devices()
    if not devices or (all(":CPU:" in device for device in devices) and not context.is_async()):
        return None
    experimental = sys.modules["tensorflow"].test.experimental
    wait = getattr(experimental, "sync_devices", module.async_wait)
    return lambda _: wait()


def device_waits() -> list[Callable[[Any], object]]:
    """Returns a wait function for each framework in use. Each takes the last call's result."""
    waits = (wait_for_torch(), wait_for_jax(), wait_for_tensorflow())
    return [wait for wait in waits if wait is not None]
