"""The calls on `diel` that make and move distributed arrays."""

from diel_ipy.engine.seat import Seat


class ArrayCalls:
    _seat: Seat
