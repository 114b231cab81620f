"""Prints the samples of OTLP requests as JSON. It runs in the Python that has OpenTelemetry's own
bindings, and asserts what the comments of profiles.proto demand or advise."""

import json
import sys

from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2


def assert_known(message):
    assert not len(UnknownFieldSet(message)), message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                assert_known(item)


def assert_tables(dictionary):
    assert dictionary.string_table[0] == ""
    assert len(set(dictionary.string_table)) == len(dictionary.string_table)
    assert (dictionary.link_table[0].trace_id, dictionary.link_table[0].span_id) == (
        bytes(16), bytes(8))
    for name in "mapping", "location", "function", "attribute", "stack", "link":
        rows = [row.SerializeToString() for row in getattr(dictionary, f"{name}_table")]
        assert len(set(rows)) == len(rows) and (name == "link" or not rows[0]), name


def as_dict(pairs):
    result = {key: getattr(value, value.WhichOneof("value")) for key, value in pairs}
    assert len(result) == len(pairs) and all(result), pairs
    return result


def samples(request):
    tables, strings = request.dictionary, request.dictionary.string_table

    def attributes(row):
        found = [tables.attribute_table[index] for index in row.attribute_indices]
        return as_dict([(strings[item.key_strindex], item.value) for item in found])

    def frame(index):
        location = tables.location_table[index]
        mapping = tables.mapping_table[location.mapping_index]
        return dict(
            name=strings[tables.function_table[location.lines[-1].function_index].name_strindex],
            file=strings[mapping.filename_strindex], **attributes(mapping), **attributes(location))

    for resource in request.resource_profiles:
        scope, = resource.scope_profiles
        assert scope.scope.name == "mixprof" and scope.profiles
        shared = as_dict([(item.key, item.value) for item in resource.resource.attributes])
        for profile in scope.profiles:
            kind = profile.sample_type
            for sample in profile.samples:
                link = tables.link_table[sample.link_index]
                value, = sample.values
                assert (len(link.trace_id), len(link.span_id)) == (16, 8)
                yield dict(
                    resource=shared, attributes=attributes(sample), value=value,
                    type=f"{strings[kind.type_strindex]}:{strings[kind.unit_strindex]}",
                    start=profile.time_unix_nano, duration=profile.duration_nano,
                    link=sample.link_index and [link.trace_id.hex(), link.span_id.hex()],
                    frames=[frame(index) for index in reversed(
                        tables.stack_table[sample.stack_index].location_indices)])


for path in sys.argv[1:]:
    with open(path, "rb") as file:
        parsed = profiles_service_pb2.ExportProfilesServiceRequest.FromString(file.read())
    assert_known(parsed)
    assert_tables(parsed.dictionary)
    for decoded in samples(parsed):
        print(json.dumps(decoded))
