"""Stacks that are hard to read."""

import ctypes
import threading

from case import park, play, thread

libc = ctypes.CDLL("libc.so.6")
password = "hunter2-in-a-global"


def sort(compare):
    numbers = (ctypes.c_int * 2)(2, 1)
    libc.qsort(numbers, 2, 4, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare))


class Größe:
    def __init__(self, deeper):
        token = "hunter2-in-a-local"
        deeper and next(数える(token))


def 数える(token):
    yield park()


def inner_compare(*_):
    for deeper in [False] * 200 + [True]:
        Größe(deeper)


def outer_compare(*_):
    sort(inner_compare)


def woven():
    """kind: none"""
    thread(sort, outer_compare, name="sorter\x1b[2J")


def descend(depth):
    return descend(depth - 1) if depth else park()


def deep():
    """kind: none"""
    thread(descend, 800)


def corrupt():
    """kind: none"""

    def damaged():
        entered.set()
        park()

    entered = threading.Event()
    thread(damaged)
    entered.wait()
    # Its code object's type now points to itself.
    ctypes.c_void_p.from_address(id(damaged.__code__) + 8).value = id(damaged.__code__)
    __import__("gc").disable()
    globals()["keep"] = damaged


def crowd(count):
    """kind: none"""
    for index in range(int(count)):
        thread(descend, index % 10)


play(globals())
