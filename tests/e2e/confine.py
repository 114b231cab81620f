"""Runs a command that is killed by any system call but those named: confine.py CALL,... CMD..."""

import ctypes
import os
import sys

KILL_PROCESS, ALLOW = 0x80000000, 0x7fff0000

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
for name in sys.argv[1].split(","):
    seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[2], sys.argv[2:])
