"""The other side of `Subject`. A variant is a function's name; its docstring states the truth."""

import os
import sys
import threading
import time


def say(line):
    os.write(1, f"{line}\n".encode())


def culprit():
    say(f"culprit: {threading.get_native_id()}")


def victim():
    say(f"victim: {threading.get_native_id()}")


def thread(body, *arguments, name=None):
    started = threading.Thread(target=body, args=arguments, name=name, daemon=True)
    started.start()
    return started


def ready():
    """Says so a moment later, from another process, since this one may have lost its GIL by then."""
    os.system("(sleep 0.3; echo ready) &")


def park():
    time.sleep(600)


def play(variants):
    say("started")
    name, *arguments = sys.stdin.readline().split()
    say(variants[name].__doc__.replace("\n", ";"))
    variants[name](*arguments)
    ready()
    park()
