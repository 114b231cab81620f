"""Event names and their encodings, against perf and libpfm4."""

import ctypes
import itertools
import os
import re
import struct

import pytest

from conditions import THOROUGH
from harness import MIXPROF, mixprof, run
from machines import with_pmus

COMPARED = ("type", "config", "config1", "config2", "exclude_user", "exclude_kernel", "exclude_hv",
            "exclude_idle", "exclude_host", "precise_ip", "pinned")

INTEL = {
    "cpu/type": "4",
    "cpu/format/event": "config:0-7",
    "cpu/format/umask": "config:8-15",
    "cpu/format/edge": "config:18",
    "cpu/format/inv": "config:23",
    "cpu/format/cmask": "config:24-31",
    "cpu/format/ldlat": "config1:0-15",
    "cpu/format/offcore_rsp": "config1:0-63",
    "cpu/events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
}
AMD = {
    "cpu/type": "4",
    "cpu/format/event": "config:0-7,32-35",
    "cpu/format/umask": "config:8-15",
    "ibs_op/type": "11",
    "ibs_op/format/cnt_ctl": "config:19",
}


def our_encodings(events, prefix=(), **options):
    lines = run(*prefix, MIXPROF, "list", "-e", events, **options).stdout.splitlines()
    return [{key: int(value, 0) for key, value in re.findall(r" (\w+)=(\w+)", line)}
            for line in lines]


def parse_attributes(log):
    assert "perf_event_attr:" in log, log
    # A union prints as "{ bp_addr, config1 }".
    return [{key: int(value, 0)
             for key, value in re.findall(r"(\w+)(?: })? +(\d\w*)", text.split("-----")[0])}
            for text in log.split("perf_event_attr:")[1:]]


def perf_record_encodings(events, prefix):
    """perf record stops at the first event that does not open, so it gets one at a time."""
    command = (*prefix, "perf", "record", "-vv", "-B", "--no-bpf-event", "--synth=no")
    return [parse_attributes(run(*command, "-e", event, "-o", os.devnull, "true",
                                 check=False).stderr)[0] for event in events]


def perf_stat_encodings(events, prefix):
    """Much quicker. An event that fails may be tried again, with other flags."""
    log = run(*prefix, "perf", "stat", "-vv", "-e", ",".join(events), "true", check=False).stderr
    tries = itertools.groupby(parse_attributes(log), lambda a: (a.get("type"), a.get("config")))
    return [next(attributes) for _, attributes in tries]


def assert_same_as_perf(events, prefix, perf_encodings=perf_record_encodings):
    for event, ours, theirs in zip(events, our_encodings(",".join(events), prefix),
                                   perf_encodings(events, prefix), strict=True):
        assert [ours.get(k, 0) for k in COMPARED] == [theirs.get(k, 0) for k in COMPARED], event
        if "period" in event or "freq" in event:
            rate = "sample_freq" if theirs.get("freq") else "sample_period"
            assert ours[rate] == theirs["sample_freq"], event


def listed(*arguments, **options):
    rows = re.findall(r"^  (\S+) +(yes|no) +(.+)", mixprof("list", *arguments, **options).stdout,
                      re.M)
    return {name: (opens == "yes", description) for name, opens, description in rows}


@pytest.mark.parametrize("kind, count", [("hw", 10), ("sw", 11), ("hwcache", 32)])
def test_listed_generic_events_encode_as_in_perf(kind, count, tmp_path):
    names = [name for name in listed(kind) if "::" not in name and "/" not in name]
    assert len(names) == count
    assert_same_as_perf(names, with_pmus(tmp_path / "pmus", INTEL),
                        perf_record_encodings if THOROUGH else perf_stat_encodings)


def test_intel_terms_and_modifiers_encode_as_in_perf(tmp_path):
    # perf 6.1 ORs a term into the event's own value, so ldlat has to cover mem-loads' 3.
    assert_same_as_perf(
        ["r20d1:pp", "LLC-load-misses", "cache-misses",
         "l1d-miss", "cycles:u", "instructions:kD", "cycles:uk", "cs:I", "branches:Gh",
         "cycles/period=100003/u", "faults/freq=77/", "cpu/mem-loads,ldlat=63/upp", "mem-loads",
         "cpu/event=0xa3,umask=6,cmask=6,inv,edge/k", "cpu/r1a8/",
         "cpu/event=0xb7,umask=1,offcore_rsp=0x3fbc000491,period=9/"],
        with_pmus(tmp_path / "pmus", INTEL))


def test_amd_terms_encode_as_in_perf(tmp_path):
    assert_same_as_perf(["cpu/event=0x28f,umask=0x7/", "r864", "ibs_op/cnt_ctl=1/", "ibs_op//"],
                        with_pmus(tmp_path / "pmus", AMD))


@pytest.fixture
def every_cpu_model(monkeypatch):
    monkeypatch.setenv("LIBPFM_ENCODE_INACTIVE", "1")


def libpfm_encoding(name):
    library = ctypes.CDLL("libpfm.so.4")
    assert library.pfm_initialize() == 0
    attr = ctypes.create_string_buffer(struct.pack("II", 0, 72), 256)
    argument = ctypes.create_string_buffer(struct.pack("PPN", ctypes.addressof(attr), 0, 40), 40)
    if library.pfm_get_os_event_encoding(name.encode(), 0b1001, 1, argument) != 0:
        return None
    return struct.unpack_from("I4xQ40xQ", attr)


@pytest.mark.parametrize("model, name, config", [
    ("skl", "MEM_LOAD_RETIRED:L3_MISS", 0x20d1),
    ("amd64_fam19h_zen3", "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS:LS_RD_BLK_C", 0x864),
])
def test_every_name_of_a_cpu_encodes_as_in_libpfm4(every_cpu_model, model, name, config):
    expected = {event: libpfm_encoding(event) for event in listed(f"{model}::")}
    assert expected[f"{model}::{name}"] == (4, config, 0)
    # Some unit masks are valid only together with others.
    events = [event for event, encoding in expected.items() if encoding]
    assert len(events) > 150
    for start in range(0, len(events), 64):
        batch = events[start:start + 64]
        ours = [(e["type"], e["config"], e.get("config1", 0))
                for e in our_encodings(",".join(batch))]
        assert ours == [expected[event] for event in batch]


def test_libpfm4_names_take_their_own_modifiers_and_perfs(every_cpu_model):
    assert our_encodings("skl::mem_load_retired.l3_miss:upp,skl::UOPS_ISSUED:ANY:c=1:i/period=9/k"
                         ) == [
        dict(type=4, config=0x20d1, exclude_kernel=1, exclude_hv=1, precise_ip=2),
        dict(type=4, config=0x180010e, sample_period=9, exclude_user=1, exclude_hv=1)]


def test_another_cpus_event_is_refused():
    result = mixprof("list", "-e", "knc::DATA_READ", check=False)
    assert result.returncode == 2 and "another model of CPU" in result.stderr


def test_list_says_what_opens_and_agrees_with_perf():
    rows = listed("cpu-clock", "cache-m*", "INSTR")
    assert rows["cpu-clock"][0] and "timer" in rows["cpu-clock"][1]
    assert "page-faults" not in rows
    for name in ("cache-misses", "instructions"):
        counted = run("perf", "stat", "-e", name, "true", check=False).stderr
        assert rows[name][0] == ("<not supported>" not in counted)
    assert all(opens for opens, _ in listed("--open", "hw", "sw").values())


def test_a_typo_gets_a_suggestion():
    for command in (["list", "cache-mises"], ["record", "-e", "cache-mises", "true"]):
        result = mixprof(*command, check=False)
        assert result.returncode and "did you mean 'cache-misses'?" in result.stderr
        assert not result.stdout
