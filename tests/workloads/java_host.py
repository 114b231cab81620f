"""Runs JavaStacks' chain in a JVM inside this process, as JPype would. Takes libjvm and a path."""

import sys
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_void_p, cast

JNI_VERSION = 0x10008
# Places in JNI's table of functions.
FIND_CLASS, GET_STATIC_METHOD, CALL_STATIC_VOID, NEW_STRING, NEW_ARRAY = 6, 113, 141, 167, 172


class Option(Structure):
    _fields_ = [("text", c_char_p), ("extra", c_void_p)]


class Arguments(Structure):
    _fields_ = [("version", c_int), ("count", c_int), ("options", POINTER(Option)),
                ("ignores_unknown", c_int)]


def call(place, *arguments):
    table = cast(env, POINTER(POINTER(c_void_p)))[0]
    return c_void_p(CFUNCTYPE(c_void_p)(table[place])(env, *arguments))


vm, env = c_void_p(), c_void_p()
options = (Option * 2)(Option(b"-XX:-UsePerfData"),
                       Option(f"-Djava.class.path={sys.argv[2]}".encode()))
assert CDLL(sys.argv[1]).JNI_CreateJavaVM(
    byref(vm), byref(env), byref(Arguments(JNI_VERSION, len(options), options))) == 0
program = call(FIND_CLASS, b"JavaStacks")
call(CALL_STATIC_VOID, program,
     call(GET_STATIC_METHOD, program, b"main", b"([Ljava/lang/String;)V"),
     call(NEW_ARRAY, 1, call(FIND_CLASS, b"java/lang/String"), call(NEW_STRING, b"chain")))
