from shapes.table import ran


def by_a_table():
    ran()
