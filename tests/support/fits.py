"""Holds a real server's fits back, to see what is true while they wait."""

from contextlib import contextmanager

import psutil


def fitting_process(server):
    process = psutil.Process(server.process.pid)
    (fitting,) = [child for child in process.children() if child.nice() > process.nice()]
    return fitting


@contextmanager
def fits_held(server):
    (fitting := fitting_process(server)).suspend()
    try:
        yield
    finally:
        fitting.resume()
