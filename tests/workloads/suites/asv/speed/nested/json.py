"""Each feature of asv. A benchmark raises if it is called in the wrong state."""

from events import record

from ..common import nap


class Naps:
    params = ([2, 20], ["disk", "cloud"])
    param_names = ["ms", "store"]

    def setup(self, ms, store):
        if store == "cloud":
            raise NotImplementedError("no cloud")
        record(f"setup {ms}")

    def teardown(self, ms, store):
        record(f"teardown {ms}")

    def time_nap(self, ms, store):
        nap(ms)


class Queue:
    def setup(self):
        self.items = ["job"]

    def time_pop(self):
        self.items.pop()


class Once:
    number = 1
    ready = []

    def setup(self):
        self.ready[:] = [True]

    def TimeUse(self):
        self.ready.pop()


class Cached:
    params = [object(), object()]

    def setup_cache(self):
        record("setup_cache")
        with open("prices.txt", "w") as prices:
            prices.write("3")
        return "prices.txt"

    def time_read(self, file, _):
        with open(file) as prices:
            assert prices.read() == "3"


def peakmem_buffer():
    return b"x" * 60_000_000


def track_size():
    record("track")


def time_disabled():
    record("disabled")


time_disabled.skip_benchmark = True
