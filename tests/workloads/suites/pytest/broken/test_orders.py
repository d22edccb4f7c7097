def test_orders(benchmark):
    benchmark(int)
