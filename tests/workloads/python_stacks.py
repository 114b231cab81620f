"""Programs with known stacks, for every CPython from 3.8. Usage: python_stacks.py MODE [ARG]"""

import os
import sys
import time


def leaf(seed, count=20000):
    for i in range(count):  # hot
        seed = (seed * 31 + i) % 1000003  # hot
    return seed


class Worker:
    def __init__(self):
        leaf(1)

    def middle(self, seed):
        return leaf(seed) + 1


def outer():
    return Worker().middle(1) + 1


def numbers():
    for seed in range(2):
        yield leaf(seed, 10000)


def generate():
    return sum(numbers())


async def fetch():
    return leaf(1)


async def serve():
    return await fetch()


def await_():
    try:
        serve().send(None)
    except StopIteration:
        pass


def größe_计算():
    leaf(1)


def called_back(seed):
    return leaf(seed)


def call_c(native, callback):
    native.native_call_back(callback, 1)


def release_gil(native):
    while True:
        native.native_spin(1)


def repeat(steps):
    while True:
        for step, *arguments in steps:
            step(*arguments)


def chains(library):
    import ctypes
    import threading

    native = ctypes.CDLL(library)
    callback = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(called_back)
    steps = [(outer,), (generate,), (await_,), (größe_计算,), (call_c, native, callback)]
    # A free-threaded build gives each further thread its own copy of the bytecode.
    for work in (release_gil, native), (repeat, steps):
        threading.Thread(target=work[0], args=work[1:], daemon=True).start()
    print("ready", flush=True)
    repeat(steps)


def steady():
    print("ready", os.getpid(), flush=True)
    repeat([(outer,)])


def recurse(depth):
    return recurse(depth - 1) if depth > 1 else leaf(1, 10**12)


class Nested:
    def __init__(self, depth):
        self.value = Nested(depth - 1) if depth > 1 else leaf(1, 10**12)


def deep(kind):
    sys.setrecursionlimit(5000)
    print("ready", flush=True)
    {"recurse": recurse, "__init__": Nested}[kind](500)


def prefork():
    """Two workers are older than the recording, and each later one lives a moment."""
    for count in 10**12, 10**12:
        work(count)
    print("ready", flush=True)
    while True:
        os.waitpid(work(300000), 0)


def work(count):
    parent = os.getpid()
    child = os.fork()
    if child:
        return child
    while count > 0 and os.getppid() == parent:
        leaf(1)
        count -= 20000
    os._exit(0)


def brief(milliseconds):
    while time.process_time() < int(milliseconds) / 1000:
        outer()


def make_markers(count):
    return [eval(compile(f"lambda *_: leaf(1, {count})", f"marker{number}", "eval"))
            for number in range(7)]


def long_function():
    """Each line calls the marker for its own number. Some steps between lines go far, or back."""
    lines = ["def long(markers):"]
    for step in range(600):
        lines.append(f" markers[{(len(lines) + 1) % 7}](")
        lines += [""] * (step * step % 300)
        lines.append(f" markers[{(len(lines) + 1) % 7}]())")
    exec("\n".join(lines), globals())
    print("ready", flush=True)
    repeat([(globals()["long"], make_markers(500))])


def churn():
    """Each function calls the marker for its own number. All are alike but for their names."""
    markers = make_markers(4000)
    print("ready", flush=True)
    for number in range(100000, 10**6):
        scope = {}
        exec(compile(f"def made{number}(marker): marker()", f"file{number}", "exec"), scope)
        scope.pop(f"made{number}")(markers[number % len(markers)])


def spoil(frame, kind):
    import ctypes

    def word(address):
        return ctypes.c_uint64.from_address(address)

    minor = sys.version_info.minor
    header = object.__basicsize__
    address = id(frame) if minor <= 10 else word(id(frame) + header + 8).value
    previous = word(address + (24 if minor <= 10 else 48 if minor == 11 else 8))
    if kind == "cycle":
        previous.value = address
    elif kind == "junk":
        spoil.junk = ctypes.create_string_buffer(os.urandom(4096))
        previous.value = ctypes.addressof(spoil.junk)
    else:
        for text in frame.f_code.co_name, frame.f_code.co_filename:
            word(id(text) + header).value = 1 << 62
    print("ready", flush=True)


def spoiled(kind):
    import gc

    gc.disable()
    spoil(sys._getframe(), kind)
    leaf(1, 10**12)


globals()[sys.argv[1]](*sys.argv[2:])
