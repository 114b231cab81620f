"""Reads OTLP profiles with OpenTelemetry's own bindings, and stands in for a collector."""

import collections
import gzip
import json
from pathlib import Path

import installed
import stand_in
from harness import run

PATH = "/v1development/profiles"
# The labels that OpenTelemetry has names for.
LABELS = {"service.name": "service", "service.version": "version", "host.name": "host",
          "k8s.namespace.name": "namespace", "k8s.pod.name": "pod", "systemd.unit.name": "unit",
          "k8s.container.name": "container_name"}
BUILT_IN = {"process.pid", "process.executable.name", "process.linux.cgroup", "thread.id",
            "thread.name", "container.id"}


def decode(*paths):
    """The samples of all the files, as otlp_decoder.py prints them."""
    output = run(installed.program("opentelemetry-proto", "python"), "-I",
                 Path(__file__).with_name("otlp_decoder.py"), *paths).stdout
    return [json.loads(line) for line in output.splitlines()]


def stacks(samples):
    result = collections.Counter()
    for sample in samples:
        result[tuple(frame["name"] for frame in sample["frames"])] += sample["value"]
    return result


def stored_labels(sample):
    """Its labels, under the keys that a recording has."""
    ids = dict(zip(("trace_id", "span_id"), sample["link"] or ()))
    return {LABELS.get(key, key): value
            for key, value in {**sample["resource"], **sample["attributes"], **ids}.items()
            if key not in BUILT_IN}


class Collector(stand_in.Server):
    """Takes what the specification of OTLP over HTTP has a server take."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.path = PATH
        self.messages = []

    def receive(self, request):
        if request.path != self.path:
            return 404, "404 page not found", {}
        if request.headers["Content-Type"] != "application/x-protobuf":
            return 415, "", {}
        unpack = {"gzip": gzip.decompress, None: bytes}[request.headers["Content-Encoding"]]
        self.messages.append(unpack(request.body))
        return 200, "", {"Content-Type": "application/x-protobuf"}

    def samples(self):
        paths = [Path(f"pushed-{index}.otlp") for index in range(len(self.messages))]
        for path, message in zip(paths, self.messages):
            path.write_bytes(message)
        return decode(*paths)
