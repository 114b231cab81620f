"""The true stacks of tests/workloads/KnownStacks.cs, on Mono and on .NET.

A stack is right when it is whole, the program's own methods form a path of CALLS from an entry
point, and nothing stands between two of them but what the runtime really puts there.
"""

import re

from harness import TRUNCATED, assert_share

SPIN = "Work.Spin"
ENTRY_POINTS = ("Program.Main", "Threads.Worker")
SCENARIOS = ("Plain", "Generics", "Delegates", "Virtuals", "Syscalls", "Callbacks", "Corlib",
             "Allocation", "Exceptions", "Threads")

CALLS = {
    "Program.Main": ["Program.Repeat"],
    "Program.Repeat": ["Program.Dispatch"],
    "Program.Dispatch": [f"{scenario}.Run" for scenario in SCENARIOS],
    "Plain.Run": ["Plain.Outer"],
    "Plain.Outer": ["Plain.Inner"],
    "Plain.Inner": [SPIN],
    "Generics.Run": ["Box.Visit"],
    "Box.Visit": ["Generics.Pair"],
    "Generics.Pair": [SPIN],
    "Delegates.Run": ["Delegates.Target"],
    "Delegates.Target": [SPIN],
    "Virtuals.Run": ["Shape.Measure"],
    "Shape.Measure": ["Circle.Area", "Square.Area"],
    "Circle.Area": [SPIN],
    "Square.Area": [SPIN],
    "Syscalls.Run": ["Syscalls.Fill"],
    "Callbacks.Run": ["Callbacks.Compare"],
    "Callbacks.Compare": [SPIN],
    "Corlib.Run": ["Corlib.Compare"],
    "Corlib.Compare": [SPIN],
    "Allocation.Run": ["Allocation.Allocate"],
    "Exceptions.Run": ["Exceptions.Throw", "Exceptions.Recover"],
    "Exceptions.Throw": [SPIN],
    "Exceptions.Recover": [SPIN],
    "Threads.Worker": [SPIN],
}

# What must stand between a caller and its callee, as a pattern for those frames joined by ";".
MONO = {
    ("Callbacks.Run", "Callbacks.Compare"):
        r"\(wrapper managed-to-native\) Known\.Callbacks:qsort [^;]*;"
        r"([^;]*(sort|libc|unknown)[^;]*;)+"
        r"\(wrapper native-to-managed\) Known\.Callbacks:Compare [^;]*",
    ("Corlib.Run", "Corlib.Compare"):
        r"System\.Array:BinarySearch \([^;]*;System\.Array:BinarySearch \([^;]*",
}
DOTNET = {
    ("Callbacks.Run", "Callbacks.Compare"): r".*(sort|libc).*",
    ("Corlib.Run", "Corlib.Compare"): r"([^;]*Array[^;]*BinarySearch[^;]*;?){1,2}",
    # A catch block is a funclet, which the exception dispatcher calls on top of the thrower.
    ("Exceptions.Throw", "Exceptions.Run"): r".+",
}
NATIVE_AOT = {**DOTNET, ("Exceptions.Throw", "Exceptions.Run"): r"RhpThrowEx;.+CatchFunclet"}

PROGRAM_METHOD = re.compile(r"Known\.([A-Z]\w*)(?:[`<\[][^:]*?)?[:.]+([A-Z]\w*)(?:$|[ (<\[])")
THREAD_ROOT = re.compile(
    r"_start$|_*clone3?$|thread_start$|\[unknown\]$|libc\.so|\[?mono|\[?dotnet")


def program_method(frame):
    """"Box.Visit" for any runtime's name of a method of the program. None for other frames."""
    match = PROGRAM_METHOD.match(frame)
    return match and ".".join(match.groups())


def in_program(stack):
    return any(map(program_method, stack))


def is_right(stack, between):
    own = [(place, program_method(frame)) for place, frame in enumerate(stack)
           if program_method(frame)]
    if not own or not THREAD_ROOT.match(stack[0]) or own[0][1] not in ENTRY_POINTS:
        return False
    for (above, caller), (below, callee) in zip(own, own[1:]):
        if callee not in CALLS.get(caller, ()) and (caller, callee) not in between:
            return False
        if not re.fullmatch(between.get((caller, callee), ""), ";".join(stack[above + 1:below])):
            return False
    return True


def assert_known_stacks(stacks, between, at_least, scenarios=SCENARIOS):
    """Judges the samples in the program and all the cut ones, which may have been in it."""
    seen = {program_method(frame) for stack in stacks for frame in stack}
    wanted = {"Threads.Worker" if name == "Threads" else f"{name}.Run" for name in scenarios}
    assert wanted <= seen, f"no samples in {wanted - seen}"
    return assert_share(stacks, lambda stack: is_right(stack, between), at_least,
                        among=lambda stack: in_program(stack) or stack[:1] == (TRUNCATED,))
