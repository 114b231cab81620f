"""A read-only FUSE file system over a flat folder, which can stall the requests of mixprof."""

import contextlib
import ctypes
import errno
import os
import select
import struct
import threading
from pathlib import Path

from harness import MIXPROF

LOOKUP, FORGET, GETATTR, OPEN, READ, RELEASE, INIT, INTERRUPT, BATCH_FORGET = (
    1, 2, 3, 14, 15, 18, 26, 36, 42)
REQUEST = struct.Struct("IIQQIIII")
MNT_DETACH = 2
libc = ctypes.CDLL(None, use_errno=True)


def is_mixprof(tid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{tid}/exe") == str(MIXPROF.resolve())


class Server:
    def __init__(self, folder, stalls):
        self.device = os.open("/dev/fuse", os.O_RDWR)
        self.nodes = [None, Path(folder).resolve()]
        self.stalls = stalls
        self.held = []
        self.is_stopping = False

    def attributes(self, node):
        status = self.nodes[node].stat()
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        return struct.pack("6Q10I", node, status.st_size, 0, *[seconds] * 3, *[nanoseconds] * 3,
                           status.st_mode, 1, 0, 0, 0, 4096, 0)

    def answer(self, operation, node, body):
        if operation == INIT:
            return struct.pack("4I2H2I36x", 7, 31, 1 << 17, 0, 16, 16, 4096, 1)
        if operation == LOOKUP:
            path = self.nodes[node] / os.fsdecode(body.rstrip(b"\0"))
            path.stat()
            if path not in self.nodes:
                self.nodes.append(path)
            node = self.nodes.index(path)
            return struct.pack("Q32x", node) + self.attributes(node)
        if operation == GETATTR:
            return bytes(16) + self.attributes(node)
        if operation == READ:
            _, offset, size = struct.unpack_from("QQI", body)
            with self.nodes[node].open("rb") as file:
                return os.pread(file.fileno(), size, offset)
        if operation in (OPEN, RELEASE):
            return bytes(16 if operation == OPEN else 0)
        raise OSError(errno.ENOSYS, "not supported")

    def reply(self, request):
        _, operation, unique, node, *_ = REQUEST.unpack_from(request)
        try:
            code, data = 0, self.answer(operation, node, request[REQUEST.size:])
        except OSError as error:
            code, data = -error.errno, b""
        os.write(self.device, struct.pack("IiQ", 16 + len(data), code, unique) + data)

    def serve(self):
        while not self.is_stopping:
            # A request fails with ENOENT if its process was killed meanwhile.
            with contextlib.suppress(FileNotFoundError):
                while self.held and not self.stalls():
                    self.reply(self.held.pop())
                if not select.select([self.device], [], [], 0.05)[0]:
                    continue
                request = os.read(self.device, 1 << 18)
                _, operation, *_, tid, _ = REQUEST.unpack_from(request)
                if operation in (FORGET, INTERRUPT, BATCH_FORGET):
                    continue
                if operation != RELEASE and self.stalls() and is_mixprof(tid):
                    self.held.append(request)
                else:
                    self.reply(request)


@contextlib.contextmanager
def mounted(folder, mount_point, stalls=lambda: False):
    """While `stalls()`, leaves requests from mixprof unanswered. Not even SIGKILL ends those."""
    server = Server(folder, stalls)
    mount_point = Path(mount_point).resolve()
    mount_point.mkdir()
    options = f"fd={server.device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    assert libc.mount(b"test", bytes(mount_point), b"fuse", 0, options.encode()) == 0
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield mount_point
    finally:
        server.is_stopping = True
        thread.join()
        os.close(server.device)
        libc.umount2(bytes(mount_point), MNT_DETACH)
