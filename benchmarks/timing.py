"""The stopwatch of both sides, and how a program reports to the benchmark that started it."""

import json
import sys
from statistics import median
from time import perf_counter, sleep
from typing import Any, NamedTuple

MARK = "SAMPLE "


class Sample(NamedTuple):
    seconds: float
    answer: Any = None
    """Numbers that sum up what was computed. They must be the same on both sides."""


def timed(action, count):
    """Return the seconds that one of `count` calls takes, after a tenth as many to warm up."""
    for _ in range(count // 10 + 1):
        action()
    began = perf_counter()
    for _ in range(count):
        action()
    return (perf_counter() - began) / count


def once(action):
    """Return the seconds that one call takes, and its value."""
    began = perf_counter()
    value = action()
    return perf_counter() - began, value


def after_a_pause(action, count):
    """Return the median seconds of a call that finds every process asleep."""
    return median(sleep(0.1) or once(action)[0] for _ in range(count))


def report(value):
    print(f"\n{MARK}{json.dumps(value)}", flush=True)


def asked(works):
    """Do the work that the command line names, from the dict `works`."""
    name, arguments = json.loads(sys.argv[1])
    return works[name](*arguments)


def serve(works):
    """Do each work that standard input names. This is for peers that are slow to start."""
    for line in sys.stdin:
        name, arguments = json.loads(line)
        report(works[name](*arguments))
