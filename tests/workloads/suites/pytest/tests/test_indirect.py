def test_through_a_fixture(timed, catalogue):
    assert timed(lambda: len(catalogue)) == 2
