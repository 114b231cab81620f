/* Reads CPython's stacks from its memory. */
#pragma once

#include "runtimes/reader/reader.h"

/* Functions are named as in Python's own perf map: py::Cart.total:/app/cart.py. */
#define PYTHON_PREFIX "py::"

extern const struct stack_reader python_reader;
