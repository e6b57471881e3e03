"""Ranks under mpi4py or torchrun. The arguments are the library and a function's name."""

import os
import sys
import threading
import time


def log_metrics(reduce):
    reduce()


def train_step(reduce):
    reduce()


def lone_collective(rank, reduce, barrier):
    if rank == 0:
        log_metrics(reduce)
    barrier()


def other_caller(rank, reduce, barrier):
    """The calls are alike, and wait for each other only where they use different communicators."""
    (log_metrics if rank == 1 else train_step)(lambda: reduce(apart=rank == 1))


def load_batch():
    threading.Event().wait()


def skipped(rank, reduce, barrier):
    if rank == 1:
        load_batch()
    train_step(reduce)


def crunch():
    while True:
        sum(range(1000))


def imbalance(rank, reduce, barrier):
    if rank == 1:
        crunch()
    train_step(reduce)


def healthy(rank, reduce, barrier):
    while True:
        train_step(reduce)
        time.sleep(0.002)


def mpi4py():
    import numpy
    from mpi4py import MPI

    world, other, sums = MPI.COMM_WORLD, MPI.COMM_WORLD.Dup(), numpy.zeros(4)
    return world.rank, lambda apart=False: (other if apart else world).Allreduce(MPI.IN_PLACE, sums), world.Barrier


def torch():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    other, model = dist.new_group(), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    model(torch.ones(4)).sum().backward()

    def reduce(apart=False):
        if "backward" in sys.argv:
            return model(torch.ones(4)).sum().backward()
        dist.all_reduce(torch.ones(4), group=other if apart else None)

    reduce()
    return dist.get_rank(), reduce, lambda: dist.barrier(other)


def main():
    rank, reduce, barrier = globals()[sys.argv[1]]()
    os.write(1, f"rank {rank} pid {os.getpid()}\n".encode())
    globals()[sys.argv[2]](rank, reduce, barrier)


main()
