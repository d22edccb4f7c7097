"""A fake `torch.cuda` whose device is only a clock: a launch queues work, which ends later."""

import time


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self, stream=None):
        self.at = max(cuda.done_at, time.perf_counter())

    def synchronize(self):
        time.sleep(max(self.at - time.perf_counter(), 0))

    def elapsed_time(self, other):
        assert time.perf_counter() >= other.at, "the event has not happened yet"
        return 1000 * (other.at - self.at)


class Cuda:
    Event = Event
    done_at = peak = 0

    def launch(self, seconds, memory=0):
        self.done_at = max(self.done_at, time.perf_counter()) + seconds
        self.peak = max(self.peak, memory)

    def _sleep(self, cycles):
        self.launch(cycles / 2e9)

    def is_initialized(self):
        return self.done_at > 0

    def synchronize(self, device):
        assert device == 1, "that would wake a device which is not in use"
        time.sleep(max(self.done_at - time.perf_counter(), 0))

    def device_count(self):
        return 2

    def current_device(self):
        return 1

    def memory_reserved(self, device):
        return device

    def reset_peak_memory_stats(self):
        self.peak = 0

    def max_memory_allocated(self, device=1):
        return self.peak

    def memory_allocated(self, device):
        return self.peak // 2

    def current_stream(self):
        return None

    def is_current_stream_capturing(self):
        return False

    def utilization(self, device):
        return 95

    def power_draw(self, device):
        return 250_000


cuda = Cuda()
