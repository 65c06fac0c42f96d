"""`diel.write` and `diel.read`."""


class Datasets:
    pass
