"""Receives that begin with a probe, and so know the size of their message before it comes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG

from diel_ipy.executive import facts
from diel_ipy.transport.buffers import REFUSALS, Snapshot, capacity, size_of, start_bytes, too_long
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import EAGER, GLANCES
from diel_ipy.transport.post import empty_buffer
from diel_ipy.transport.requests import Request, copy_status

if TYPE_CHECKING:
    from diel_ipy.transport.point_to_point import PointToPoint

Status = MPI.Status | None


def unpickled(data: Any, ledger: Ledger) -> Any:
    if not data:
        return None
    if data[0] != 0x80:
        raise TypeError("recv got a message from Send. Pair send with recv, and Send with Recv.")
    return ledger.serialiser.loads(data)


class Message:
    """A message that a probe has matched and counted. Stands in for `MPI.Message`."""

    __slots__ = ("_ledger", "_raw", "_size", "_status")

    def __init__(self, raw: Any, status: MPI.Status, ledger: Ledger) -> None:
        self._raw, self._status, self._ledger, self._size = raw, status, ledger, size_of(status)

    def _follow(self, raw: Any) -> Request:
        request = Request(raw, self._ledger)
        self._ledger.pending.pop(self, None)
        self._ledger.track(request)
        return request

    def _finish(self, raw: Any) -> None:
        """Wait for the rest of the message. One of a few kilobytes is not worth a request."""
        try:
            for _ in GLANCES:
                if raw.Test():
                    return
        except MPI.Exception:
            self._ledger.unsafe = "an MPI request ended in an error"
            raise
        self._follow(raw).wait()

    def _into_new_memory(self) -> tuple[Any, Request]:
        data = empty_buffer(self._size)
        return data, self._follow(start_bytes(self._raw.Irecv, data))

    def Irecv(self, buf: Any) -> Request:
        if (error := too_long(self._size, buf)) is None:
            return self._follow(self._raw.Irecv(buf))
        _, request = self._into_new_memory()
        request.error = error
        return request

    def Recv(self, buf: Any, status: Status = None) -> None:
        try:
            if too_long(self._size, buf) is not None:
                self.Irecv(buf).wait()
            elif self._size <= EAGER:
                self._raw.Recv(buf)
            else:
                self._finish(self._raw.Irecv(buf))
        except REFUSALS as error:
            self.refused(error)
            raise
        self._ledger.pending.pop(self, None)
        if status is not None:
            copy_status(self._status, status)

    def refused(self, error: Exception) -> None:
        """Be rid of a message that could not be received."""
        if isinstance(error, MPI.Exception) and error.Get_error_class() == MPI.ERR_TRUNCATE:
            self._raw = None  # MPI has used the handle up, but leaves it as it was
        self.abandon()

    def data(self, status: Status = None) -> Any:
        data = empty_buffer(self._size)
        self._finish(start_bytes(self._raw.Irecv, data))
        self._ledger.pending.pop(self, None)
        if status is not None:
            copy_status(self._status, status)
        return data

    def recv(self, status: Status = None) -> Any:
        return unpickled(self.data(status), self._ledger)

    def irecv(self) -> Request:
        request = ObjectReceive(self._ledger, None, self._status.source, self._status.tag)
        request.match(self)
        return request

    def poll(self) -> bool:
        return not self._raw

    def posted(self) -> None:
        return None

    def abandon(self) -> bool:
        if self._raw:
            self._into_new_memory()
        self._ledger.pending.pop(self, None)
        return True

    @staticmethod
    def Probe(comm: Any, *arguments: Any, **keywords: Any) -> Any:
        return comm.Mprobe(*arguments, **keywords)

    @staticmethod
    def Iprobe(comm: Any, *arguments: Any, **keywords: Any) -> Any:
        return comm.Improbe(*arguments, **keywords)

    probe, iprobe = Probe, Iprobe


class ObjectReceive(Request):
    """`irecv`. It finds the size by probing, so that an object of any size arrives.

    An `Irecv` that comes after it must not overtake it, and so queues too, as a `BufferReceive`.
    """

    call = "irecv"

    def __init__(self, ledger: Ledger, comm: PointToPoint | None, source: int, tag: int) -> None:
        super().__init__(None, ledger)
        self.comm, self.source, self.tag = comm, source, tag
        self.active, self.complete, self.heavy = True, False, False
        self._data: Any = b""
        self._transfer: Request | None = None

    def wants(self, comm: PointToPoint, status: MPI.Status) -> bool:
        source, tag = self.source in (ANY_SOURCE, status.source), self.tag in (ANY_TAG, status.tag)
        return self.comm is comm and source and tag

    def match(self, message: Message) -> None:
        self.ledger.unposted.pop(self, None)
        self.status = message._status
        self._transfer = self._begin(message)

    def _begin(self, message: Message) -> Request:
        self._data, transfer = message._into_new_memory()
        return transfer

    def poll(self) -> bool:
        if self in self.ledger.unposted and self.comm is not None:
            self.comm._match(self.source, self.tag)
        if self._transfer is not None and not self.complete:
            self.complete, self.error = self._transfer.poll(), self._transfer.error
        return self.complete

    def result(self) -> Any:
        data, self._data = self._data, b""
        return unpickled(data, self.ledger)

    def describe(self) -> facts.Wait:
        if self._transfer is not None or self.comm is None:
            return super().describe()
        return self.comm._describe(self.call, self.source, self.tag)

    def Cancel(self) -> None:
        if self in self.ledger.unposted:
            del self.ledger.unposted[self]
            self.complete = True
            self.status.Set_cancelled(True)

    def abandon(self) -> bool:
        self.Cancel()
        return True


class BufferReceive(ObjectReceive):
    """An `Irecv` that waits its turn behind an `irecv`, or must first see that its message fits."""

    call = "Irecv"

    def __init__(self, ledger: Ledger, comm: PointToPoint, source: int, tag: int, buf: Any) -> None:
        super().__init__(ledger, comm, source, tag)
        capacity(buf)  # refuses what is no buffer here, at the call
        self._snapshot = Snapshot()
        self._into = self._snapshot.of(buf)

    def _begin(self, message: Message) -> Request:
        try:
            return message.Irecv(self._into)
        except REFUSALS as error:
            _, transfer = message._into_new_memory()
            transfer.error = error  # for this request's wait, not for whichever found the message
            return transfer
        finally:
            self._snapshot.free()

    def Cancel(self) -> None:
        super().Cancel()
        self._snapshot.free()
