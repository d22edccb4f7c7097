"""A training step on a real GPU, and what PyTorch's own profiler counts in it."""

import json
import tempfile

import torch

model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
model.cuda()
batch = torch.randn(256, 1024)
matrix = torch.randn(8192, 8192, device="cuda")


def step():
    loss = model(batch.cuda()).sum()
    loss.backward()
    return loss.item()


def multiplies():
    for _ in range(4):
        matrix @ matrix
    torch.cuda.synchronize()


def profile(calls):
    for _ in range(3):
        step()
        multiplies()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(calls):
            step()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as written:
            events = json.load(written)["traceEvents"]
    copies = [event for event in events if event.get("cat") == "gpu_memcpy"]
    return {
        "launches": sum(event.get("cat") == "kernel" for event in events),
        "copies": len(copies),
        "copy_bytes": sum(event["args"]["bytes"] for event in copies),
        "reserved_bytes": torch.cuda.memory_reserved(),
        "name": torch.cuda.get_device_name(),
    }
