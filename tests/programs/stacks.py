"""Threads that wait in known places. Prints "ready" once all have arrived."""

import sys
import threading
import time


def load(arrived: threading.Semaphore) -> None:
    time.sleep(arrived.release() or 600)  # @load


def save(arrived: threading.Semaphore) -> None:
    time.sleep(arrived.release() or 600)  # @save


def train(depth: int) -> None:
    if depth:
        train(depth - 1)
    time.sleep(print("ready", flush=True) or 600)  # @train


arrivals = threading.Semaphore(0)
for work in (load, load, save, load):
    threading.Thread(target=work, args=(arrivals,), daemon=True).start()
    arrivals.acquire()
sys.setrecursionlimit(10000)
train(int(sys.argv[1]))  # @module
