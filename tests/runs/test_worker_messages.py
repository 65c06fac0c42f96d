"""`send_to` and the side thread's services, which arrays and staging are built on."""


def test_messages_wait_in_order_for_a_service_that_is_registered_late(ranks):
    def main(diel):
        from diel_ipy.executive import messages as m
        from diel_ipy.executive.facts import Wait
        from diel_ipy.serialise.packed import Blob

        seat, got = diel._seat, []
        sizes = [1, 3_000_000, 2, 70_000]
        m.FOR_SIDE_THREAD.add(m.Tuples)  # a kind that workers have no other use for
        try:
            for size in sizes:
                message = m.Tuples(seat.key.run, [(Blob(bytearray(size)),)])
                seat.uplink.send_to(seat.ring[1 - diel.rank], message)
            seat.ledger.until(
                lambda: not seat.uplink.outbox.backlog, lambda: Wait("", certain=False)
            )
            diel.barrier()
            seat.worker.services[m.Tuples] = lambda message: got.append(len(message.tuples[0][0]))
            seat.ledger.until(lambda: len(got) == 4, lambda: Wait("", certain=False))
        finally:
            m.FOR_SIDE_THREAD.discard(m.Tuples)
            del seat.worker.services[m.Tuples]
        return got == sizes

    assert ranks(main, 2, timeout=30) == [True, True]
