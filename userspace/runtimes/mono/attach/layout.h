/* Where a running Mono keeps its domains, JIT tables and names. discover.c fills this in. */
#pragma once

#include "target/memory.h"

/* The few shapes that cannot be searched for. Every use of one is checked. */
#define MONO_TABLE_COUNTS 8 /* after the domain: chunks, then live entries */
#define MONO_TABLE_CHUNKS 16
#define MONO_CHUNK_CAPACITY 64
#define MONO_TYPE_KIND 10
#define MONO_TYPE_FLAGS 11
#define MONO_METHOD_TOKEN 4

struct mono_chunk {
	int32_t references;
	uint32_t count;
	uint64_t code_end;
	uint64_t tombstones;
	uint64_t entries[MONO_CHUNK_CAPACITY];
};

struct mono_layout {
	/* The addresses of globals. */
	uint64_t root_domain;
	uint64_t domain_list;
	uint64_t domain_list_size;
	uint64_t domains_created;
	uint64_t object_class;    /* may be 0 */
	uint64_t is_interpreting; /* may be 0 */

	uint32_t domain_id; /* a serial number, which is never reused, follows it */
	uint32_t domain_table;
	uint32_t info_code_start;
	uint32_t info_code_size;
	uint32_t method_class;
	uint32_t method_signature;
	uint32_t method_name; /* the flags follow it */
	uint32_t class_name;
	uint32_t class_namespace;
	uint32_t class_nested_in;
	uint32_t class_type;
	uint8_t type_by_reference; /* a bit of the type's flags */
};
