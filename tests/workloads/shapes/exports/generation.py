from shapes.selector_cases import ran


class Model:
    def generate(self):
        ran()
