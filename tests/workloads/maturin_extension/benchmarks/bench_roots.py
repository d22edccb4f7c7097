import roots


def bench_sum_of_roots():
    roots.sum_of_roots(200_000)
