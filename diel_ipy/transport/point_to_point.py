"""mpi4py's sends, receives and probes, counted and cancellable."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL

from diel_ipy.executive import facts
from diel_ipy.transport.book import TAGS, Book
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import EAGER, HEAVY
from diel_ipy.transport.post import empty_buffer
from diel_ipy.transport.requests import Prequest, Request, Transfer, copy_status

Status = MPI.Status | None


def _is_heavy(buffer: Any) -> bool:
    data = buffer[0] if isinstance(buffer, list | tuple) else buffer
    size: int = len(data) if isinstance(data, bytes) else getattr(data, "nbytes", HEAVY)
    return size >= HEAVY


def _unpickled(data: Any, ledger: Ledger) -> Any:
    if len(data) and data[0] != 0x80:
        raise TypeError("recv got a message from Send. Pair send with recv, and Send with Recv.")
    return ledger.serialiser.loads(data) if len(data) else None


class Message:
    """A message that a probe has matched and counted. Stands in for `MPI.Message`."""

    __slots__ = ("_ledger", "_raw", "_status")

    def __init__(self, raw: Any, status: MPI.Status, ledger: Ledger) -> None:
        self._raw, self._status, self._ledger = raw, status, ledger

    def Irecv(self, buf: Any) -> Request:
        request = Request(self._raw.Irecv(buf), self._ledger)
        self._ledger.pending.pop(self, None)
        self._ledger.track(request)
        return request

    def Recv(self, buf: Any, status: Status = None) -> None:
        try:
            if self._status.Get_count() <= EAGER:
                self._raw.Recv(buf)
            else:
                self.Irecv(buf).wait()
        except (TypeError, ValueError, KeyError, BufferError):  # `buf` is no buffer
            self.abandon()
            raise
        self._ledger.pending.pop(self, None)
        if status is not None:
            copy_status(self._status, status)

    def data(self, status: Status = None) -> Any:
        data = empty_buffer(self._status.Get_count())
        self.Recv(data, status)
        return data

    def recv(self, status: Status = None) -> Any:
        return _unpickled(self.data(status), self._ledger)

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
            self.Irecv(empty_buffer(self._status.Get_count()))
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

    An `Irecv` that comes after it must not overtake it, and so queues too, with its buffer `into`.
    """

    into: Any = None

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
        if self.into is None:
            self._data = empty_buffer(self.status.Get_count())
        self._transfer = message.Irecv(self._data if self.into is None else self.into)

    def poll(self) -> bool:
        if self in self.ledger.unposted and self.comm is not None:
            self.comm._match(self.source, self.tag)
        if self._transfer is not None and not self.complete:
            self.complete, self.error = self._transfer.poll(), self._transfer.error
        return self.complete

    def result(self) -> Any:
        data, self._data = self._data, b""
        return _unpickled(data, self.ledger)

    def describe(self) -> facts.Wait:
        if self._transfer is not None or self.comm is None:
            return super().describe()
        return self.comm._describe("irecv", self.source, self.tag)

    def Cancel(self) -> None:
        if self in self.ledger.unposted:
            del self.ledger.unposted[self]
            self.complete = True
            self.status.Set_cancelled(True)

    def abandon(self) -> bool:
        self.Cancel()
        return True


class PointToPoint:
    """The methods have mpi4py's names, parameters and meanings."""

    _ledger: Ledger
    _book: Book

    def _start(self, begin: Callable[..., Any], buf: Any, dest: int, tag: int) -> Any:
        """Start and count a send. Return its request, or None if it is complete already."""
        raw = begin(buf, dest, tag)
        if dest != PROC_NULL:
            self._book.sent[dest, tag % TAGS] += 1
        return None if raw.Test() else raw

    def _follow(self, raw: Any, buf: Any, kind: str, call: str, peer: int, tag: int) -> Request:
        request = Transfer(raw, self._ledger, self._book, kind, call, peer, tag)
        request.active, request.heavy = True, raw is not None and _is_heavy(buf)
        if raw is not None:
            self._ledger.track(request)
        return request

    def _isend(self, call: str, buf: Any, dest: int, tag: int, sync: bool = False) -> Request:
        sending = self._send_ahead(call, buf, dest, tag, sync)
        return self._follow(None, buf, "send", call, dest, tag) if sending is None else sending

    def _send_ahead(
        self, call: str, buf: Any, dest: int, tag: int, sync: bool = False
    ) -> Request | None:
        """Start a send. Most are complete at once, and then there is no request."""
        begin = self._book.raw.Issend if sync or self._ledger.strict else self._book.raw.Isend
        raw = self._start(begin, buf, dest, tag)
        return None if raw is None else self._follow(raw, buf, "send", call, dest, tag)

    def _send(self, call: str, buf: Any, dest: int, tag: int, sync: bool = False) -> None:
        self._ledger.check()
        if (sending := self._send_ahead(call, buf, dest, tag, sync)) is not None:
            sending.wait()

    def _describe(self, call: str, source: int, tag: int) -> facts.Wait:
        book = self._book
        return facts.Wait(
            book.describe(call, "receive", source, tag), (book.need("receive", source, tag),)
        )

    def _match(self, source: int, tag: int) -> Message | None:
        """Take the next such message, unless an earlier `irecv` has a right to it."""
        status, ledger = MPI.Status(), self._ledger
        probe = self._book.raw.Improbe  # the first call often only brings the message in
        if not (raw := probe(source, tag, status) or probe(source, tag, status)):
            return None
        self._book.count_received(status)
        message = Message(raw, status, ledger)
        for earlier in ledger.unposted:
            if isinstance(earlier, ObjectReceive) and earlier.wants(self, status):
                earlier.match(message)
                return None
        return message

    def _await(self, call: str, source: int, tag: int) -> Message:
        self._ledger.check()
        message = self._match(source, tag) or self._ledger.until(
            partial(self._match, source, tag), partial(self._describe, call, source, tag)
        )
        assert message is not None
        return message

    def _held(self, message: Message, status: Status) -> Message:
        self._ledger.track(message)
        if status is not None:
            copy_status(message._status, status)
        return message

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        self._send("Send", buf, dest, tag)

    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self._send("Ssend", buf, dest, tag, sync=True)

    def Isend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("Isend", buf, dest, tag)

    def Issend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("Issend", buf, dest, tag, sync=True)

    def Ibsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        self._ledger.at_close[_detach_buffer] = None
        raw = self._start(self._book.raw.Ibsend, buf, dest, tag)
        return self._follow(raw, buf, "send", "Bsend", dest, tag)

    def Bsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self.Ibsend(buf, dest, tag).wait()

    Rsend, Irsend = Send, Isend

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        self._send("send", self._ledger.serialiser.dumps(obj), dest, tag)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        self._send("ssend", self._ledger.serialiser.dumps(obj), dest, tag, sync=True)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("isend", self._ledger.serialiser.dumps(obj), dest, tag)

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("issend", self._ledger.serialiser.dumps(obj), dest, tag, sync=True)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        self.isend(obj, dest, tag)  # the pickle is the buffer

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        self.bsend(obj, dest, tag)
        return self._follow(None, None, "send", "ibsend", dest, tag)

    def Recv(
        self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> None:
        self._await("Recv", source, tag).Recv(buf, status)

    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Any:
        return self._await("recv", source, tag).recv(status)

    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        if source != PROC_NULL and any(type(op) is ObjectReceive for op in self._ledger.unposted):
            queued: Any = self.irecv(None, source, tag)
            queued.into = buf
            return queued  # type: ignore[no-any-return]
        raw = self._book.raw.Irecv(buf, source, tag)
        request = self._follow(raw, buf, "receive", "Irecv", source, tag)
        if source == PROC_NULL:
            request.poll()
        return request

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        self._book.raw.Iprobe(source, tag)  # refuses a wrong rank or tag here, at the call
        if source == PROC_NULL:
            return self.Irecv(bytearray(), source, tag)
        request = ObjectReceive(self._ledger, self, source, tag)
        self._ledger.unposted[request] = None
        return request

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status = None,
    ) -> None:
        sending = self._send_ahead("Sendrecv", sendbuf, dest, sendtag)
        self._await("Sendrecv", source, recvtag).Recv(recvbuf, status)
        if sending is not None:
            sending.wait()

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status = None,
    ) -> None:
        data, *rest = buf if isinstance(buf, list | tuple) else [buf]
        copy = MPI.buffer(data).tobytes()
        if not any(isinstance(item, MPI.Datatype | str) for item in rest):
            rest.append(MPI.Datatype.fromcode(memoryview(data).format))
        self.Sendrecv([copy, *rest], dest, sendtag, buf, source, recvtag, status)

    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status = None,
    ) -> Any:
        sending = self._send_ahead(
            "sendrecv", self._ledger.serialiser.dumps(sendobj), dest, sendtag
        )
        received = self._await("sendrecv", source, recvtag).recv(status)
        if sending is not None:
            sending.wait()
        return received

    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None) -> bool:
        self._ledger.check()
        for earlier in list(self._ledger.unposted):
            earlier.poll()
        probe = self._book.raw.Iprobe
        return bool(probe(source, tag, status) or probe(source, tag, status))

    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None) -> bool:
        return self._ledger.until(
            partial(self.Iprobe, source, tag, status), partial(self._describe, "Probe", source, tag)
        )

    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Message:
        return self._held(self._await("Mprobe", source, tag), status)

    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Message | None:
        self._ledger.check()
        message = self._match(source, tag)
        return None if message is None else self._held(message, status)

    iprobe, probe, mprobe, improbe = Iprobe, Probe, Mprobe, Improbe

    def Send_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        return Prequest(partial(self.Isend, buf, dest, tag), self._ledger)

    def Ssend_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        return Prequest(partial(self.Issend, buf, dest, tag), self._ledger)

    def Bsend_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        return Prequest(partial(self.Ibsend, buf, dest, tag), self._ledger)

    def Recv_init(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        return Prequest(partial(self.Irecv, buf, source, tag), self._ledger)

    Rsend_init = Send_init


def _detach_buffer() -> None:
    MPI.Detach_buffer()
