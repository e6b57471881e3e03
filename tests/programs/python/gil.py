"""The GIL: in a cycle, kept by one call, and passed round as usual."""

import ctypes
import re
import threading
import time

from case import culprit, play, ready, thread, victim

keeps_gil = ctypes.PyDLL("libc.so.6")


def tick():
    victim()
    while True:
        time.sleep(0.01)


def against_mutex():
    """kind: deadlock; inferred: false; words: the GIL, read_dataset, close_dataset"""
    mutex, taken = ctypes.create_string_buffer(64), threading.Event()

    def read_dataset():
        keeps_gil.pthread_mutex_lock(mutex)
        culprit()
        taken.set()
        time.sleep(0.2)

    def close_dataset():
        culprit()
        ready()
        keeps_gil.pthread_mutex_lock(mutex)

    thread(tick)
    thread(lambda: (read_dataset(), tick_quietly()))
    taken.wait()
    close_dataset()


def tick_quietly():
    while True:
        time.sleep(0.01)


def kept_asleep():
    """kind: long_hold; words: the GIL, kept_asleep, sleeping"""
    for _ in range(20):
        thread(tick)
    culprit()
    ready()
    keeps_gil.sleep(600)


def kept_computing():
    """kind: long_hold; words: the GIL, kept_computing, fullmatch"""
    thread(tick)
    culprit()
    ready()
    re.fullmatch("(a+)+b", "a" * 200)


def kept_with_no_waiter():
    """kind: none"""
    thread(threading.Event().wait)
    ready()
    keeps_gil.sleep(600)


def parse():
    while True:
        sum(range(1000))


def hog():
    while True:
        keeps_gil.usleep(150_000)


def taking_turns():
    """kind: none"""
    for body in parse, parse, hog:
        thread(body)


def released_by_one():
    """kind: none"""
    thread(ctypes.CDLL("libc.so.6").sleep, 600)
    thread(parse)


play(globals())
