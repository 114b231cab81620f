"""7,500 writes of 3 bytes from three_parts and 2,500 of 1 from one_part, or else a hot line."""

import os
import sys
import time


def three_parts():
    for _ in range(7500):
        os.write(207, b"abc")


def one_part():
    for _ in range(2500):
        os.write(208, b"a")


def loop():
    total = 1
    for i in range(1, 3000000):
        total += (total * 31 + 7) % (i | 1) // 3 + i * i % 5  # hot
    return total


if sys.argv[1] == "write":
    os.dup2(os.dup2(os.open("/dev/null", os.O_WRONLY), 207), 208)
    time.sleep(float(sys.argv[2]))
    three_parts()
    one_part()
else:
    loop()
