"""Waits for the work that a framework has queued. It imports none, and wakes no device."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def cuda_in_use() -> Any:
    """`torch.cuda`, which serves AMD's GPUs too, once the program has used it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def wait_for_torch() -> Callable[[Any], object] | None:
    torch = sys.modules.get("torch")
    kinds = [getattr(torch, name, None) for name in ("cuda", "xpu")]
    used = [kind for kind in kinds if kind is not None and kind.is_initialized()]

    def wait(_: Any) -> None:
        for kind in used:
            # Waiting for a device that was never used would take memory on it.
            others = [one for one in range(kind.device_count()) if kind.memory_reserved(one)]
            for device in {kind.current_device(), *others}:
                kind.synchronize(device)

    return wait if used else None


def wait_for_jax() -> Callable[[Any], object] | None:
    jax: Any = sys.modules.get("jax")
    if not hasattr(jax, "block_until_ready"):
        return None

    def wait(result: Any) -> None:
        arrays = [one for one in jax.tree_util.tree_leaves(result) if isinstance(one, jax.Array)]
        # A function that returns no array has left its work elsewhere.
        backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {"": None})
        arrays = arrays or (jax.live_arrays() if backends else [])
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
    """Each takes the last call's result."""
    waits = (wait_for_torch(), wait_for_jax(), wait_for_tensorflow())
    return [wait for wait in waits if wait is not None]
