"""Spends its time in main > outer > Worker.middle > leaf, in a forked child too if asked."""

import os
import sys
import time


def leaf(seed):
    for i in range(20000):
        seed = (seed * 31 + i) % 1000003
    return seed


class Worker:
    def middle(self, seed):
        return leaf(seed) + 1


def outer(seed):
    return Worker().middle(seed) + 1


def main():
    child = os.fork() if "fork" in sys.argv else 0
    print("ready", flush=True)
    end = time.process_time() + int(sys.argv[1]) / 1000
    while not child and time.process_time() < end:
        outer(1)
    if child:
        os.wait()


main()
