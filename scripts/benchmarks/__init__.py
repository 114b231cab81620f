"""The rows of scripts/bench. Each takes a number of rounds, and runs in an empty folder."""

from collections.abc import Callable, Iterator

from . import always_on, memory, peers, queries, reading, recording, tracing
from .table import Line

ROWS: dict[str, Callable[[int], Iterator[Line]]] = {
    "sample": recording.cost_per_sample,
    "sqlite": recording.sqlite,
    "dotnet": recording.dotnet,
    "python": peers.python,
    "ruby": peers.ruby,
    "java": peers.java,
    "node": peers.node,
    "start": recording.start_up,
    "busy": recording.every_cpu_busy,
    "memory": recording.memory_on_templates,
    "replay": recording.simulated_cpus,
    "crowds": recording.crowds,
    "alloc": memory.allocations,
    "kill": memory.after_a_kill,
    "heap": memory.heap,
    "trace": tracing.system_call,
    "report": reading.folded_report,
    "service": queries.one_service,
    "page": reading.flame_graph,
    "agent": always_on.agent,
    "runtimes": always_on.agent_on_runtimes,
    "compilers": always_on.agent_on_compilers,
    "hook": always_on.mono_hook,
}
