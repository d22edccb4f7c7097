"""Starts the worker of a task queue, gives it jobs, and reads its own count of them."""

import collections
import json
import threading

from planted import faults, tasks
from planted.server_process import ServerProcess, wait_until


def start_celery():
    from planted import celery_app

    options = "--concurrency 1 --without-gossip --without-mingle --without-heartbeat"
    worker = ServerProcess(f"celery --quiet --app planted.celery_app worker {options}")
    return worker, lambda name, arguments: celery_app.app.send_task(name, arguments)


def start_dramatiq():
    worker = ServerProcess("planted.dramatiq_worker")
    return worker, lambda *job: print(json.dumps(job), file=worker.process.stdin, flush=True)


def start_rq():
    import fakeredis
    import redis
    import rq

    server = fakeredis.TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    queue = rq.Queue(connection=redis.Redis(*server.server_address))
    worker = ServerProcess(f"planted.rq_worker {server.server_address[1]}")
    return worker, lambda name, arguments: queue.enqueue(name, *arguments)


def start(queue):
    """Starts a worker, and returns its pid once it has run each task."""
    global worker, enqueue
    worker, enqueue = {"celery": start_celery, "dramatiq": start_dramatiq, "rq": start_rq}[queue]()
    plant("none", orders=2)
    return worker.process.pid


def logged():
    with open(tasks.log_path()) as log:
        return log.read().split()


def plant(fault, orders=None):
    """Sets a fault off among healthy jobs, and returns each task's calls and errors."""
    open(tasks.log_path(), "w").close()
    usual = "none" if fault == "hung_call" else fault
    jobs = [("show_order", [usual, number]) for number in range(orders or faults.ORDERS[fault])]
    jobs += [("health", [])] * 5 + [("broken", [])] * 2
    for name, arguments in jobs:
        enqueue(f"{tasks.__name__}.{name}", arguments)
    wait_until(lambda: len(logged()) == len(jobs))
    if fault == "hung_call":
        enqueue(f"{tasks.__name__}.show_order", [fault, 0])
        worker.wait_for_hung_call()
    worker.wait_until_idle()
    counts = collections.Counter(logged())
    return {name: (calls, calls * name.endswith("broken")) for name, calls in counts.items()}


def recover():
    """Ends a hung call, and checks that the worker still runs jobs."""
    before = len(logged())
    was_hung = worker.release_hung_call()
    enqueue(f"{tasks.__name__}.health", [])
    wait_until(lambda: len(logged()) == before + was_hung + 1)
    worker.wait_until_idle()
