"""Never imported."""


def later():
    pass
