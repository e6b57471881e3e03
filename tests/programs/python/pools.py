"""Executors and queues within one process."""

import concurrent.futures as futures
import queue
import threading

from case import culprit, park, play, ready, thread, victim

cache_lock = threading.Lock()


def nested_tasks(workers, wait):
    pool, all_busy = futures.ThreadPoolExecutor(int(workers)), threading.Barrier(int(workers))
    waits = {
        "result": lambda part: part.result(),
        "wait": lambda part: futures.wait([part]),
        "as_completed": lambda part: list(futures.as_completed([part])),
    }

    def split():
        culprit()
        all_busy.wait()
        waits[wait](pool.submit(abs, 1))

    return [pool.submit(split) for _ in range(int(workers))]


def own_tasks(workers, wait):
    """kind: deadlock; words: split, second pool"""
    global keep
    keep = nested_tasks(workers, wait)


def own_tasks_awaited():
    """kind: deadlock; words: split"""
    tasks = nested_tasks(3, "result")
    victim()
    ready()
    tasks[0].result()


def result_under_lock():
    """kind: deadlock; words: cache_lock, fill"""

    def fill():
        culprit()
        with cache_lock:
            pass

    with cache_lock:
        culprit()
        ready()
        futures.ThreadPoolExecutor(2).submit(fill).result()


def slow_tasks():
    """kind: none"""
    pool = futures.ThreadPoolExecutor(2)
    pool.submit(park)
    outer = pool.submit(lambda: pool.submit(abs, 1).result())
    ready()
    outer.result()


def task_serves_until_signal():
    """kind: none"""
    pool, stop = futures.ThreadPoolExecutor(1), threading.Event()
    tasks = [pool.submit(stop.wait) for _ in range(2)]
    ready()
    futures.wait(tasks)


def task_done_skipped():
    """kind: stuck_wait; words: jobs, task_done"""
    jobs = queue.Queue()

    def consume():
        while True:
            jobs.get()

    thread(consume)
    jobs.put(1)
    victim()
    ready()
    jobs.join()


def consumer_ended():
    """kind: stuck_wait; words: results, full"""
    results = queue.Queue(1)

    def produce():
        victim()
        while True:
            results.put(1)

    ready()
    thread(produce).join()


def full_until_signal():
    """kind: none"""
    batches = queue.Queue(1)
    thread(lambda: [batches.put(index) for index in range(9)])
    ready()
    threading.Event().wait()


def barrier_lacks_a_thread():
    """kind: stuck_wait; words: step_done"""
    step_done = threading.Barrier(3)

    def step():
        victim()
        step_done.wait()

    thread(step)
    ready()
    step()


def idle_pool():
    """kind: none"""
    pool = futures.ThreadPoolExecutor(3)
    list(pool.map(abs, range(9)))
    ready()
    queue.Queue().get()


play(globals())
