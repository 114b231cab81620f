"""Threads that wait for ever, each in a function that is named for the way in which it does."""

import concurrent.futures
import queue
import socket
import threading
import time

locks = threading.Lock(), threading.Lock()
barrier = threading.Barrier(3)
sockets = socket.socketpair()


def on_lock(first):
    with locks[first]:
        barrier.wait()
        with locks[1 - first]:
            pass


def on_event():
    threading.Event().wait()


def on_queue():
    queue.Queue().get()


def on_sleep():
    time.sleep(3600)


def on_timeout():
    while True:
        threading.Event().wait(0.05)


def on_socket():
    sockets[0].recv(1)


def on_socket_with_timeout():
    sockets[1].settimeout(3600)
    sockets[1].recv(1)


def outer(function, *arguments):
    function(*arguments)


pool = concurrent.futures.ThreadPoolExecutor()
pool.submit(int).result()
for call in (on_lock, 0), (on_lock, 1), (on_event,), (on_queue,), (on_sleep,), (on_timeout,), (
        on_socket,), (on_socket_with_timeout,):
    thread = threading.Thread(target=outer, args=call)
    thread.start()
barrier.wait()
print("ready", flush=True)
thread.join()
