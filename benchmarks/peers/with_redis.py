"""Redis as a tuple space: a list for each key, on loopback, with hiredis and nothing saved."""

import pickle
import subprocess
import time

import numpy as np
import redis

from benchmarks import inputs
from benchmarks.timing import serve, timed

SERVER = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--appendonly", "no"]
client = redis.Redis("127.0.0.1", socket_read_size=2**20)


def number(stored, count):
    if client.dbsize() != stored:
        client.flushall()
        client.mset({f"other:{n}": pickle.dumps(n) for n in range(stored)})

    def put_and_take():
        client.rpush("key", pickle.dumps(1.0))
        return pickle.loads(client.blpop("key")[1])

    return timed(put_and_take, count), inputs.digest(put_and_take())


def array(length, count):
    value = inputs.values(length)

    def put_and_take():
        client.rpush("key", memoryview(value).cast("B"))
        return np.frombuffer(client.blpop("key")[1])

    return timed(put_and_take, count), inputs.digest(put_and_take())


def is_up():
    try:
        return client.ping()
    except redis.ConnectionError:
        return False


if __name__ == "__main__":
    with subprocess.Popen(SERVER, stdout=2) as server:
        try:
            while server.poll() is None and not is_up():
                time.sleep(0.02)
            serve({"number": number, "array": array})
        finally:
            server.terminate()
