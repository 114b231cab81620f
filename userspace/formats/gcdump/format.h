/*
 * The heap snapshots of PerfView and dotnet-gcdump, in their FastSerialization: a GCHeapDump object
 * that starts with a MemoryGraph. A string is a count of UTF-16 units, then each unit as UTF-8. A
 * node is its type, its size unless that is the type's usual one, and the distances to its
 * children.
 */
#pragma once

#define GCDUMP_SIGNATURE "!FastSerialization.1"
#define GCDUMP_DUMP_TYPE "GCHeapDump"
#define GCDUMP_DUMP_VERSION 10
#define GCDUMP_OLDEST_VERSION 8
#define GCDUMP_GRAPH_TYPE "Graphs.MemoryGraph"
#define GCDUMP_GRAPH_VERSION 1

/* .NET counts units of 100 ns from the year 1. */
#define GCDUMP_TICK 100
#define GCDUMP_TICKS_BEFORE_1970 621355968000000000

enum gcdump_tag {
	GCDUMP_NULL = 1,
	GCDUMP_BEGIN = 4,
	GCDUMP_END = 6,
	GCDUMP_BYTE = 8,
	GCDUMP_SKIPPED_REGION = 12,
	GCDUMP_STRING = 13,
};
