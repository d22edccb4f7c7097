"""Programs whose time is easy to blame on the wrong cause."""

import concurrent.futures
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import threading
import time

FORK = multiprocessing.get_context("fork")
WORK_SECONDS = 0.15
BURN = f"import time\nwhile time.process_time() < {WORK_SECONDS}: pass\nprint(time.process_time())"


def burn(_=None):
    """Computes, and returns the CPU time that it used."""
    start = time.thread_time()
    while time.thread_time() - start < WORK_SECONDS:
        pass
    return time.thread_time() - start


# Each function from here to `torch_loader` returns a closure. The closure waits for some worker
# processes, and returns the CPU time that they used.


def joblib_processes():
    import joblib

    parallel = joblib.Parallel(n_jobs=2).__enter__()
    parallel(joblib.delayed(burn)() for _ in range(2))
    return lambda: sum(parallel(joblib.delayed(burn)() for _ in range(4)))


def pool():
    workers = FORK.Pool(2)
    return lambda: sum(workers.map(burn, range(2)))


def executor():
    workers = concurrent.futures.ProcessPoolExecutor(2, FORK)
    workers.submit(int).result()
    return lambda: sum(workers.map(burn, range(2)))


def command():
    return lambda: float(subprocess.check_output([sys.executable, "-S", "-c", BURN]))


def pipe():
    def read():
        with subprocess.Popen([sys.executable, "-S", "-c", BURN], stdout=subprocess.PIPE) as child:
            return float(child.stdout.readline())

    return read


def loader():
    """Takes batches from another process through a queue, as a data loader does."""
    orders, batches = FORK.SimpleQueue(), FORK.Queue()
    FORK.Process(
        target=lambda: [batches.put(burn()) for _ in iter(orders.get, None)], daemon=True
    ).start()

    def next_batch():
        orders.put(1)
        return batches.get(timeout=60)

    return next_batch


def torch_loader():
    import torch

    batches = torch.utils.data.DataLoader(
        [0, 0, 0], batch_size=None, collate_fn=burn, num_workers=1
    )
    return lambda: sum(batches)


def waits(for_workers):
    return for_workers()


def beside_a_busy_child(function):
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as child:
        function()
        child.kill()


def naps():
    time.sleep(0.2)


def waits_for_a_thread():
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        threads.submit(time.sleep, 0.2).result()


def request(sleep):
    sleep(0.05)


def overlap(library):
    greenlets = [library.spawn(request, library.sleep) for _ in range(20)]
    for one in greenlets:
        (one.wait if library.__name__ == "eventlet" else one.join)()


def never_switches():
    time.sleep(0.02)


def quarter(period_ns):
    while time.monotonic_ns() % period_ns < period_ns // 4:
        pass


def rest(period_ns):
    while time.monotonic_ns() % period_ns >= period_ns // 4:
        pass


def periodic(period_ns, seconds):
    """Calls `quarter` and `rest` in step with the clock, however often it is preempted."""
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        quarter(period_ns)
        rest(period_ns)


def first():
    end = time.perf_counter() + 0.0002
    while time.perf_counter() < end:
        pass


def second():
    end = time.perf_counter() + 0.0002
    while time.perf_counter() < end:
        pass


def alternate(started):
    started.set()
    while True:
        first()
        second()


def start_alternating():
    started = threading.Event()
    threading.Thread(target=alternate, args=[started], daemon=True).start()
    started.wait()


def loads_dynamo(folder):
    """Imports a file that has the name of PyTorch's compiler, and whose class body is slow."""
    path = os.path.join(folder, "torch/_dynamo/symbolic_convert.py")
    os.makedirs(os.path.dirname(path))
    with open(path, "w") as file:
        file.write("import time\nclass Translator:\n    time.sleep(0.05)\n")
    spec = importlib.util.spec_from_file_location("symbolic_convert", path)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    time.sleep(0.05)


def builds_an_optimizer():
    import torch

    torch.optim.SGD([torch.ones(2, requires_grad=True)], lr=0.1)
