"""Hangs on Python's locks within one process, and their healthy look-alikes."""

import contextlib
import importlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading

from case import culprit, park, play, ready, say, thread, victim

cache_lock, index_lock = threading.Lock(), threading.Lock()
both_hold = threading.Barrier(2)


def save():
    with cache_lock:
        culprit()
        both_hold.wait()
        with index_lock:
            pass


def load():
    try:
        with open(os.devnull), index_lock:
            for _ in range(3):
                try:
                    culprit()
                    both_hold.wait()
                    with cache_lock:
                        pass
                except KeyError:
                    pass
    finally:
        say("failed: the cycle ended")


def cycle():
    """kind: deadlock; inferred: true
    words: cache_lock, index_lock, save, load, saver, locks.py, python_lock"""
    thread(save, name="saver")
    thread(load)


class Account:
    def __init__(self):
        self.guard = threading.RLock()

    def transfer(self, other):
        with self.guard:
            culprit()
            both_hold.wait()
            other.guard.acquire()


class Ledger(Account):
    pass


def recursive_cycle():
    """kind: deadlock; inferred: false; words: Account.guard, Ledger.guard, transfer"""
    one, other = Account(), Ledger()
    thread(one.transfer, other)
    thread(other.transfer, one)


class Guarded:
    __slots__ = ("mutex",)

    def __init__(self):
        self.mutex = threading.Lock()

    def __enter__(self):
        self.mutex.acquire()

    def __exit__(self, *error):
        self.mutex.release()


@contextlib.contextmanager
def transaction():
    with cache_lock:
        yield


def nest(outer, inner):
    with outer():
        culprit()
        both_hold.wait()
        with inner():
            pass


def wrapped_cycle():
    """kind: deadlock; words: cache_lock, Guarded.mutex"""
    guarded = Guarded()
    thread(nest, transaction, lambda: guarded)
    thread(nest, lambda: guarded, transaction)


def taken_twice():
    """kind: deadlock; words: cache_lock, RLock, on_signal"""

    def on_signal(*_):
        ready()
        with cache_lock:
            pass

    signal.signal(signal.SIGUSR1, on_signal)
    culprit()
    with cache_lock:
        signal.raise_signal(signal.SIGUSR1)


def use(lock):
    victim()
    with lock:
        pass


def hold(lock, work):
    """Returns once another thread has it."""
    taken = threading.Event()

    def holder():
        with lock:
            culprit()
            taken.set()
            work()

    thread(holder)
    taken.wait()


def held_asleep():
    """kind: long_hold; words: cache_lock, park, holder"""
    hold(cache_lock, park)
    for _ in range(3):
        thread(use, cache_lock)


def crunch():
    total = 0
    while True:
        total += abs(total % 7)


def held_computing():
    """kind: long_hold; words: cache_lock, crunch"""
    hold(cache_lock, crunch)
    thread(use, cache_lock)


def held_against_timeout():
    """kind: long_hold; words: cache_lock"""
    hold(cache_lock, park)
    thread(lambda: (victim(), cache_lock.acquire(timeout=500)))


def released_in_condition_wait():
    """kind: long_hold; words: changed, park"""
    changed, waiting = threading.Condition(threading.Lock()), threading.Event()

    def consume():
        with changed:
            waiting.set()
            changed.wait()

    thread(consume)
    waiting.wait()
    hold(changed, park)
    thread(lambda: (changed, use(changed)))


def leaked():
    """kind: stuck_wait; words: cache_lock"""

    def finished_with_it():
        try:
            with cache_lock:
                pass
            cache_lock.acquire()
            raise KeyError
        except KeyError:
            taken.set()
            park()

    taken = threading.Event()
    thread(finished_with_it)
    taken.wait()
    thread(use, cache_lock)


def cycle_of_acquires():
    """kind: stuck_wait; words: cache_lock, index_lock, acquire()"""

    def take(first, second):
        first.acquire()
        victim()
        both_hold.wait()
        second.acquire()
        first.release()

    thread(take, cache_lock, index_lock)
    thread(take, index_lock, cache_lock)


def owner_exited():
    """kind: abandoned_lock; words: Account.guard"""
    account = Account()
    waiter_may_go = threading.Event()

    def wait():
        waiter_may_go.wait()
        victim()
        with account.guard:
            pass

    # Started first, or it would get the ident of the thread that has ended, and with it the lock.
    thread(wait)
    thread(account.guard.acquire).join()
    waiter_may_go.set()
    say("culprit: 0")


def join_under_lock():
    """kind: deadlock; words: cache_lock, join"""

    def flush():
        culprit()
        with cache_lock:
            pass

    with cache_lock:
        culprit()
        ready()
        thread(flush).join()


def import_and_join():
    """kind: deadlock; words: the import lock of plugin, plugin.py; inferred: false"""
    folder = tempfile.mkdtemp(dir=".")
    with open(f"{folder}/plugin.py", "w") as module:
        module.write("from case import *\ndef warm_up():\n culprit()\n import plugin\n")
        module.write("culprit()\nready()\nthread(warm_up).join()\n")
    sys.path.insert(0, folder)
    importlib.import_module("plugin")


def logging_under_lock():
    """kind: deadlock; words: StreamHandler.lock, cache_lock, __str__"""
    log = logging.getLogger()
    log.addHandler(logging.StreamHandler())

    class Cache:
        def __str__(self):
            culprit()
            both_hold.wait()
            with cache_lock:
                return "cache"

    def evict():
        with cache_lock:
            culprit()
            both_hold.wait()
            log.error("evicted")

    thread(log.error, "%s", Cache())
    thread(evict)


def file_behind_full_pipe():
    """kind: long_hold; words: output, python_file"""
    global tool
    tool = subprocess.Popen(["sleep", "600"], stdin=subprocess.PIPE)
    output = tool.stdin

    def write():
        culprit()
        output.write(b"x" * (1 << 20))

    thread(write).join(0.3)
    thread(lambda: (victim(), output.flush()))


def lock_as_signal():
    """kind: none"""
    work_arrived = threading.Lock()
    work_arrived.acquire()
    thread(lambda: work_arrived.acquire())


def idle_waits():
    """kind: none"""
    changed = threading.Condition()

    def consume():
        with changed:
            changed.wait()

    for body in consume, consume, threading.Event().wait, threading.Semaphore(0).acquire:
        last = thread(body)
    ready()
    last.join()


def taking_turns():
    """kind: none"""

    def work():
        while True:
            with cache_lock:
                threading.Event().wait(0.01)
            threading.Event().wait(0.002)

    for _ in range(4):
        thread(work)


play(globals())
