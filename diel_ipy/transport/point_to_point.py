"""mpi4py's sends, receives and probes, counted and cancellable.

A small message costs little more than the Python calls on its way, so its path makes few of them,
and no request or description until it has to wait.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL

from diel_ipy.executive import facts
from diel_ipy.transport.book import TAGS, Book
from diel_ipy.transport.buffers import BLOCK, REFUSALS, TRUNCATES, start_bytes
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.matched import BufferReceive, ObjectReceive, Status, unpickled
from diel_ipy.transport.matched import Message as Message
from diel_ipy.transport.polling import EAGER, GLANCES
from diel_ipy.transport.request_kinds import Prequest, Sent, Transfer
from diel_ipy.transport.requests import Request, advance, copy_status


class PointToPoint:
    """The methods have mpi4py's names, parameters and meanings."""

    _ledger: Ledger
    _book: Book

    def _start(
        self, call: str, buf: Any, dest: int, tag: int, begin: Callable[..., Any] | None = None
    ) -> Request | None:
        """Start and count a send. Most are complete at once, and then there is no request."""
        book = self._book
        if begin is None:
            self._ledger.check()
            begin = book.raw.Issend if self._ledger.strict else book.raw.Isend
        if type(buf) is bytes and len(buf) > BLOCK:
            raw = start_bytes(begin, buf, dest, tag)
        else:
            raw = begin(buf, dest, tag)
        if dest != PROC_NULL:
            book.sent[dest, tag % TAGS] += 1
        if raw.Test():
            return None
        return Transfer(raw, buf, self._ledger, book, "send", call, dest, tag)

    def _isend(
        self, call: str, buf: Any, dest: int, tag: int, begin: Callable[..., Any] | None = None
    ) -> Request:
        if begin is not None:
            self._ledger.check()
        sending = self._start(call, buf, dest, tag, begin)
        return Sent(self._ledger) if sending is None else sending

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

    def _await(
        self, call: str, source: int, tag: int, status: MPI.Status, cancellable: bool = True
    ) -> Any:
        """Wait for a message, count it, and return mpi4py's handle, which must be received."""
        book, ledger = self._book, self._ledger
        if ledger.unposted:
            describe = partial(self._describe, call, source, tag)
            message = ledger.until(partial(self._match, source, tag), describe, False, cancellable)
            assert message is not None
            copy_status(message._status, status)
            return message._raw
        probe = book.raw.Improbe
        for _ in GLANCES:
            if (raw := probe(source, tag, status)) is not None:
                break
        else:
            describe = partial(self._describe, call, source, tag)
            raw = ledger.until(partial(probe, source, tag, status), describe, False, cancellable)
        book.count_received(status)
        return raw

    def _receive(self, call: str, buf: Any, source: int, tag: int, status: Status) -> None:
        if status is None:
            status = MPI.Status()
        raw = self._await(call, source, tag, status)
        if not (TRUNCATES and status.Get_count() <= EAGER):
            return Message(raw, status, self._ledger).Recv(buf)
        try:
            raw.Recv(buf)
        except REFUSALS as error:
            Message(raw, status, self._ledger).refused(error)
            raise

    def _receive_bytes(
        self, call: str, source: int, tag: int, status: Status = None, cancellable: bool = True
    ) -> Any:
        if status is None:
            status = MPI.Status()
        raw = self._await(call, source, tag, status, cancellable)
        if 0 <= (size := status.Get_count()) <= EAGER:
            raw.Recv(data := bytearray(size))
            return data
        return Message(raw, status, self._ledger).data()

    def _held(self, message: Message, status: Status) -> Message:
        self._ledger.track(message)
        if status is not None:
            copy_status(message._status, status)
        return message

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        if (sending := self._start("Send", buf, dest, tag)) is not None:
            sending.Wait()

    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self._isend("Ssend", buf, dest, tag, self._book.raw.Issend).Wait()

    def Isend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        sending = self._start("Isend", buf, dest, tag)
        return Sent(self._ledger) if sending is None else sending

    def Issend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("Issend", buf, dest, tag, self._book.raw.Issend)

    def Ibsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        self._ledger.at_close[_detach_buffer] = None
        return self._isend("Bsend", buf, dest, tag, self._book.raw.Ibsend)

    def Bsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self.Ibsend(buf, dest, tag).Wait()

    Rsend, Irsend = Send, Isend

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        sending = self._start("send", self._ledger.serialiser.dumps(obj), dest, tag)
        if sending is not None:
            sending.Wait()

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        data = self._ledger.serialiser.dumps(obj)
        self._isend("ssend", data, dest, tag, self._book.raw.Issend).Wait()

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return self._isend("isend", self._ledger.serialiser.dumps(obj), dest, tag)

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        data = self._ledger.serialiser.dumps(obj)
        return self._isend("issend", data, dest, tag, self._book.raw.Issend)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        self.isend(obj, dest, tag)  # the pickle is the buffer

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        self.bsend(obj, dest, tag)
        return Sent(self._ledger)

    def Recv(
        self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> None:
        self._ledger.check()
        self._receive("Recv", buf, source, tag, status)

    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Any:
        self._ledger.check()
        return unpickled(self._receive_bytes("recv", source, tag, status), self._ledger)

    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        book, ledger = self._book, self._ledger
        ledger.check()
        behind = ledger.unposted and any(isinstance(op, ObjectReceive) for op in ledger.unposted)
        if (behind or not TRUNCATES) and source != PROC_NULL:
            book.raw.Iprobe(source, tag)  # refuses a wrong rank or tag here, at the call
            queued = BufferReceive(ledger, self, source, tag, buf)
            ledger.unposted[queued] = None
            return queued
        raw = book.raw.Irecv(buf, source, tag)
        request = Transfer(raw, buf, ledger, book, "receive", "Irecv", source, tag)
        if source == PROC_NULL:
            request.poll()
        return request

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        self._ledger.check()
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
        sending = self._start("Sendrecv", sendbuf, dest, sendtag)
        self._receive("Sendrecv", recvbuf, source, recvtag, status)
        if sending is not None:
            sending.Wait()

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
        sending = self._start("sendrecv", self._ledger.serialiser.dumps(sendobj), dest, sendtag)
        data = self._receive_bytes("sendrecv", source, recvtag, status)
        if sending is not None:
            sending.Wait()
        return unpickled(data, self._ledger)

    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None) -> bool:
        advance(self._ledger)
        probe = self._book.raw.Iprobe
        return bool(probe(source, tag, status) or probe(source, tag, status))

    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None) -> bool:
        return self._ledger.until(
            partial(self.Iprobe, source, tag, status), partial(self._describe, "Probe", source, tag)
        )

    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Message:
        self._ledger.check()
        found = MPI.Status()
        raw = self._await("Mprobe", source, tag, found)
        return self._held(Message(raw, found, self._ledger), status)

    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status = None
    ) -> Message | None:
        advance(self._ledger)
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
    with suppress(MPI.Exception):  # Open MPI objects if the module has done it itself
        MPI.Detach_buffer()
