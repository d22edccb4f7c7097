"""Runs jobs in process pools of each kind. Their workers are ready once start() returns."""

import multiprocessing

pools = []


def steps(number):
    if number % 50 == 0:
        raise ValueError(number)
    return number != 1 and 1 + steps(3 * number + 1 if number % 2 else number // 2)


def job(number):
    try:
        return steps(number)
    except ValueError:
        return 0


def meet(barrier):
    barrier.wait()


def start():
    for context in map(multiprocessing.get_context, ("fork", "spawn", "forkserver")):
        barrier = context.Barrier(3)
        pools.append(context.Pool(2, meet, (barrier,)))
        meet(barrier)


def run():
    totals = [sum(pool.map(job, range(1, 101), 7)) for pool in pools]
    while pools:
        pools[0].close()
        pools.pop(0).join()
    return totals


def run_in_a_new_pool(method, jobs):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return len(pool.map(job, range(1, jobs + 1)))
