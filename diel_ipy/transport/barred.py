"""A rank that is not in its ring yet, or no longer: it knows its place, and cannot communicate."""

from __future__ import annotations

from typing import Any, NoReturn

from diel_ipy.serialise.values import of_this_launch
from diel_ipy.transport.communicator import Intracomm
from diel_ipy.transport.ledger import Ledger


class Bar:
    """While it is down, `comm` and all that asks `ledger.check` raise an error that says `why`."""

    def __init__(self, comm: Intracomm, ledger: Ledger, rank: int, size: int, why: str) -> None:
        self._comm, self._ledger = comm, ledger
        known = {"rank": rank, "size": size, "Get_rank": lambda: rank, "Get_size": lambda: size}

        def refuse() -> NoReturn:
            raise RuntimeError(why)

        def later(name: str) -> Any:
            """A method may be looked up now, to be called once the rank is in its ring."""

            def call(*arguments: Any, **keywords: Any) -> Any:
                if type(comm) is not Intracomm:
                    refuse()
                return getattr(comm, name)(*arguments, **keywords)

            return call if callable(getattr(Intracomm, name, None)) else refuse()

        class Barred(Intracomm):
            def __getattribute__(self, name: str) -> Any:
                if name.startswith("__"):
                    return super().__getattribute__(name)
                return known[name] if name in known else later(name)

            def __reduce__(self) -> Any:
                return of_this_launch, ("comm",)

        comm.__class__ = Barred
        vars(ledger)["check"] = refuse

    def lift(self) -> None:
        self._comm.__class__ = Intracomm
        self.lift_ledger()

    def lift_ledger(self) -> None:
        """Let the rank use other communicators."""
        vars(self._ledger).pop("check", None)
