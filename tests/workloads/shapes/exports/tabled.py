from shapes.selector_cases import ran


def by_a_table():
    ran()
