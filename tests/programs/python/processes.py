"""Hangs between Python processes, and their healthy look-alikes."""

import concurrent.futures as futures
import multiprocessing
import os
import signal
import subprocess
import threading
import time

from case import culprit, park, play, ready, say, thread, victim

forking = multiprocessing.get_context("fork")
cache_lock = threading.Lock()


def name_children():
    for child in multiprocessing.active_children():
        say(f"pid: {child.pid}")


def child_fills_pipe():
    """kind: deadlock; words: child_fills_pipe, pipe"""
    tool = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    say(f"culprit: {tool.pid}")
    culprit()
    ready()
    tool.wait()


def produce(results):
    results.put(b"x" * (1 << 20))
    say(f"culprit: {results._thread.native_id}")


def join_before_draining(method):
    """kind: deadlock; words: join_before_draining, _feed, Take every item"""
    context = multiprocessing.get_context(method)
    results = context.Queue()
    worker = context.Process(target=produce, args=[results])
    worker.start()
    culprit()
    results._reader.poll(30)
    ready()
    worker.join()


def use(lock):
    victim()
    with lock:
        pass


def fork_while_held(lock):
    taken, forked = threading.Event(), threading.Event()

    def refresh():
        with lock:
            taken.set()
            forked.wait()
        park()

    holder = thread(refresh)
    taken.wait()
    forking.Process(target=use, args=[lock]).start()
    forked.set()
    name_children()
    return holder


def lock_copied_by_fork():
    """kind: abandoned_lock; words: cache_lock, forkserver"""
    fork_while_held(cache_lock)


def rlock_copied_by_fork():
    """kind: abandoned_lock; words: fork; inferred: false"""
    say(f"culprit: {fork_while_held(threading.RLock()).native_id}")


def fork_inside_with():
    """kind: abandoned_lock; words: cache_lock, fork"""
    with cache_lock:
        forking.Process(target=use, args=[cache_lock]).start()
    name_children()


def take_both(first, second, both_hold):
    with first:
        culprit()
        both_hold.wait()
        with second:
            pass


def cycle(method):
    """kind: deadlock; words: take_both, process_lock"""
    context = multiprocessing.get_context(method)
    global shared
    shared = one, other, both_hold = context.Lock(), context.RLock(), context.Barrier(3)
    for locks in (one, other), (other, one):
        context.Process(target=take_both, args=[*locks, both_hold]).start()
    both_hold.wait()
    name_children()


def start_pool(method):
    """Returns once one worker reads the task pipe, with the queue's lock, and the others wait for that."""
    pool = multiprocessing.get_context(method).Pool(3)
    while True:
        pool.map(abs, range(9))
        time.sleep(0.2)
        calls = {it.pid: open(f"/proc/{it.pid}/wchan").read() for it in pool._pool}
        readers = [pid for pid, call in calls.items() if "pipe" in call]
        if len(readers) == 1 and sum("futex" in call for call in calls.values()) == 2:
            return pool, readers[0]


def killed_with_queue_lock(method):
    """kind: abandoned_lock; words: SimpleQueue._rlock, no longer exists"""
    pool, reader = start_pool(method)
    os.kill(reader, signal.SIGKILL)
    while {reader} & {it.pid for it in pool._pool} or len(pool._pool) < 3:
        time.sleep(0.05)
    for worker in pool._pool:
        while "futex" not in open(f"/proc/{worker.pid}/wchan").read():
            time.sleep(0.05)
        say(f"victim: {worker.pid}")
    name_children()
    # A fork server could start a worker at any time, as far as the wait graph knows.
    if method == "fork":
        victim()
    ready()
    pool.map(abs, range(9))


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def killed_in_a_task():
    """kind: stuck_wait; words: killed_in_a_task, killed"""
    pool = forking.Pool(2)
    victim()
    ready()
    pool.map(die, [1])


def idle_pool(method):
    """kind: none"""
    pool, _ = start_pool(method)
    name_children()
    ready()
    threading.Event().wait()


def slow_pool():
    """kind: none"""
    pool = forking.Pool(3)
    name_children()
    ready()
    pool.map(time.sleep, [600])


def idle_executor():
    """kind: none"""
    pool = futures.ProcessPoolExecutor(3, forking)
    list(pool.map(abs, range(9)))
    name_children()
    ready()
    threading.Event().wait()


def flood(results):
    while True:
        results.put(b"x" * (1 << 17))


def slow_consumer():
    """kind: none"""
    global shared
    shared = forking.Queue(1), forking.SimpleQueue()
    for results in 2 * shared:
        forking.Process(target=flood, args=[results]).start()
    name_children()


if __name__ == "__main__":
    play(globals())
