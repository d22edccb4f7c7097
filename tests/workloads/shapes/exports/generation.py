from shapes.table import ran


class Model:
    def generate(self):
        ran()
