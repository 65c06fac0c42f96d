"""Stand-ins for `MPI.Request`, whose waits can be cancelled and can say what they wait for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from mpi4py import MPI

from diel_ipy.executive import facts
from diel_ipy.executive.facts import Need
from diel_ipy.transport.buffers import size_of
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import GLANCES

Statuses = list[MPI.Status] | None


class _AnyRequest(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        native = cls is Request and isinstance(instance, NativeRequest)
        return native or super().__instancecheck__(instance)


def _also_native(method: Any) -> Any:
    """Let `MPI.Request.Free(request)` and the like take mpi4py's own requests, as libraries do."""

    def either(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(self, NativeRequest):
            return getattr(self, method.__name__)(*arguments, **keywords)
        return method(self, *arguments, **keywords)

    return either


class Request(metaclass=_AnyRequest):
    """Follows a request of mpi4py's. As it is, it serves for those that we do not count."""

    current_ledger: ClassVar[Ledger]
    heavy = True
    error: Exception | None = None

    def __init__(self, raw: Any = None, ledger: Ledger | None = None) -> None:
        self.raw, self.status = raw, MPI.Status()
        self.ledger = ledger or Request.current_ledger
        self.active = bool(raw)
        """Whether the user has yet to see it complete."""
        self.complete = not self.active

    def poll(self) -> bool:
        if not self.complete:
            try:
                if not self._test():
                    return False
                self.completed()
            except MPI.Exception as error:
                self.error, self.ledger.unsafe = error, "an MPI request ended in an error"
            self.complete = True
            self.ledger.pending.pop(self, None)
        return True

    def _test(self) -> Any:
        return self.raw.Test(self.status)

    def completed(self) -> None:
        """Do the accounts, once MPI is done."""

    def posted(self) -> Need | None:
        return None

    def abandon(self) -> bool:
        return True  # the drain completes it

    def describe(self) -> facts.Wait:
        return facts.Wait("a request", certain=False)

    def __bool__(self) -> bool:
        return self.active

    def __eq__(self, other: object) -> bool:
        return other is self or (other is MPI.REQUEST_NULL and not self.active)

    __hash__ = object.__hash__

    def _collect(self, status: MPI.Status | None) -> Any:
        was_active, self.active = self.active, False
        if self.error and was_active:
            raise self.error
        if status is not None:
            copy_status(self.status if was_active else MPI.Status(), status)
        return self.result() if was_active else None

    def result(self) -> Any:
        return None

    def _comes_soon(self) -> bool:
        """Poll for about as long as it takes to begin a proper wait."""
        for _ in GLANCES:  # noqa: SIM110
            if self.poll():
                return True
        return False

    def wait(self, status: MPI.Status | None = None) -> Any:
        if isinstance(self, NativeRequest):
            return self.wait(status)
        self.ledger.check()
        if not (self.complete or self._comes_soon()):
            self.ledger.until(self.poll, self.describe, self.heavy)
        return self._collect(status)

    @_also_native
    def test(self, status: MPI.Status | None = None) -> tuple[bool, Any]:
        advance(self.ledger)
        return (True, self._collect(status)) if self.poll() else (False, None)

    def Wait(self, status: MPI.Status | None = None) -> bool:
        self.wait(status)
        return True

    def Test(self, status: MPI.Status | None = None) -> bool:
        return bool(self.test(status)[0])

    @_also_native
    def Get_status(self, status: MPI.Status | None = None) -> bool:
        if self.poll() and status is not None:
            copy_status(self.status, status)
        return self.complete

    @_also_native
    def Cancel(self) -> None:
        """Cancel a receive. A send cannot be taken back, as in MPI 4."""

    @_also_native
    def Free(self) -> None:
        self.active = False

    def cancel(self) -> None:
        self.Cancel()

    get_status, free = Get_status, Free

    @staticmethod
    def waitall(requests: Sequence[Any], statuses: Statuses = None) -> list[Any]:
        ours = _adopt(requests)
        for request in ours:
            if not (request.complete or request._comes_soon()):
                _wait_for_all(ours)
                break
        return _collect(ours, range(len(ours)), statuses)

    @staticmethod
    def testall(requests: Sequence[Any], statuses: Statuses = None) -> tuple[bool, Any]:
        ours = _adopt(requests)
        if not all(request.poll() for request in ours):
            return False, None
        return True, _collect(ours, range(len(ours)), statuses)

    @staticmethod
    def testsome(requests: Sequence[Any], statuses: Statuses = None) -> tuple[Any, Any]:
        ours = _adopt(requests)
        if not any(ours):
            return None, None
        done = [n for n, request in enumerate(ours) if request.active and request.poll()]
        return done, _collect(ours, done, statuses)

    @staticmethod
    def waitsome(requests: Sequence[Any], statuses: Statuses = None) -> tuple[Any, Any]:
        return Request.testsome(_wait_for_one(requests), statuses)

    @staticmethod
    def testany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, bool, Any]:
        ours = _adopt(requests)
        for number, request in enumerate(ours):
            if request.active and request.poll():
                return number, True, request._collect(status)
        return MPI.UNDEFINED, not any(ours), None

    @staticmethod
    def waitany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, Any]:
        number, _, value = Request.testany(_wait_for_one(requests), status)
        return number, value

    @staticmethod
    def Waitall(requests: Sequence[Any], statuses: Statuses = None) -> bool:
        Request.waitall(requests, statuses)
        return True

    @staticmethod
    def Testall(requests: Sequence[Any], statuses: Statuses = None) -> bool:
        return Request.testall(requests, statuses)[0]

    @staticmethod
    def Waitsome(requests: Sequence[Any], statuses: Statuses = None) -> Any:
        return Request.waitsome(requests, statuses)[0]

    @staticmethod
    def Testsome(requests: Sequence[Any], statuses: Statuses = None) -> Any:
        return Request.testsome(requests, statuses)[0]

    @staticmethod
    def Waitany(requests: Sequence[Any], status: MPI.Status | None = None) -> int:
        return Request.waitany(requests, status)[0]

    @staticmethod
    def Testany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, bool]:
        return Request.testany(requests, status)[:2]


def copy_status(source: MPI.Status, target: MPI.Status) -> None:
    target.source, target.tag, target.error = source.source, source.tag, source.error
    target.Set_elements(MPI.BYTE, size_of(source))
    target.Set_cancelled(source.Is_cancelled())


def advance(ledger: Ledger) -> None:
    """Do what MPI would in any call that does not wait: match the receives that it has not seen."""
    ledger.check()
    if ledger.unposted:
        for operation in list(ledger.unposted):
            operation.poll()


def _adopt(requests: Sequence[Any]) -> list[Request]:
    advance(Request.current_ledger)
    return [_Adopted(one) if isinstance(one, NativeRequest) else one for one in requests]


def _wait(requests: list[Request], ready: Callable[[], bool], every: bool) -> None:
    def describe() -> facts.Wait:
        waits = [request.describe() for request in requests if not request.complete]
        text = (" and " if every else " or ").join(wait.text for wait in waits[:3])
        needs = tuple(need for wait in waits for need in wait.needs)
        certain = bool(waits) and all(wait.certain for wait in waits)
        return facts.Wait(text + ", ..." * (len(waits) > 3), needs, every, certain)

    Request.current_ledger.until(ready, describe, any(request.heavy for request in requests))


def _wait_for_all(requests: list[Request]) -> None:
    left = [request for request in reversed(requests) if not request.complete]

    def all_complete() -> bool:
        while left and left[-1].poll():
            left.pop()
        return not left

    _wait(requests, all_complete, every=True)


def _wait_for_one(requests: Sequence[Any]) -> list[Request]:
    ours = _adopt(requests)
    if active := [request for request in ours if request.active]:
        _wait(active, lambda: any(request.poll() for request in active), every=False)
    return ours


def _collect(requests: list[Request], numbers: Sequence[int], statuses: Statuses) -> list[Any]:
    if statuses is None:
        return [requests[number]._collect(None) for number in numbers]
    statuses += [MPI.Status() for _ in range(len(numbers) - len(statuses))]
    return [requests[n]._collect(status) for n, status in zip(numbers, statuses, strict=False)]


class _Adopted(Request):
    """A request that mpi4py made itself, which may bring an object."""

    _value: Any = None

    def _test(self) -> Any:
        complete, self._value = self.raw.test(self.status)
        return complete

    def result(self) -> Any:
        return self._value
