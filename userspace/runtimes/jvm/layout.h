/*
 * Where one HotSpot build keeps what is needed to name its frames. It comes from the tables that
 * the JVM exports for debuggers, by the names of the fields and not by version.
 */
#pragma once

#include "runtimes/reader/image.h"
#include "target/memory.h"

#define HOTSPOT_OLDEST_VERSION 11
/* No structure that is read is larger, so every offset is below this. */
#define HOTSPOT_MAX_STRUCT 1024
/* The value of a field that this build lacks. */
#define HOTSPOT_ABSENT UINT64_MAX

/* Offsets, unless they say otherwise. */
struct hotspot_layout {
	uint64_t version; /* the major one */
	struct {
		uint64_t version, heaps, interpreter, call_stub_return;
	} globals; /* addresses */
	struct {
		uint64_t length, items;
	} array;
	struct {
		uint64_t memory, segment_map, segment_shift;
	} heap;
	struct {
		uint64_t start, end;
	} space;
	struct {
		uint64_t header, is_used, size_of;
	} block;
	struct {
		uint64_t buffer, end;
	} queue;
	struct {
		uint64_t size, description, size_of;
	} codelet;
	struct {
		uint64_t name, size, header_size, frame_size, frame_complete, data_offset;
		uint64_t code_begin, code_offset; /* the first until JDK 22 */
		uint64_t mutable_data, relocation_size;
	} blob;
	struct {
		uint64_t method, compile_id, level, osr_entry, pcs_offset, metadata_offset, size_of;
		uint64_t verified_entry, scopes_begin, dependencies_offset; /* until JDK 22 */
		uint64_t verified_offset, immutable_data, scopes_offset, stub_offset;
	} nmethod;
	struct {
		uint64_t pc, scope, size_of;
	} pc_desc;
	struct {
		uint64_t const_method;
	} method;
	struct {
		uint64_t pool, words, flags, code_size, name, signature, size_of;
	} const_method;
	struct {
		uint64_t holder, source_file, size_of;
	} pool;
	struct {
		uint64_t name, source_file; /* the pool has the second from JDK 15 */
	} klass;
	struct {
		uint64_t length, body;
	} symbol;
};

/* Fails with EAGAIN until the JVM has made its interpreter. */
struct target_error *hotspot_layout_read(struct hotspot_layout *layout,
					 const struct runtime_image *image, struct memory *memory);

/* A number of `size` bytes in a copy of a structure, or 0 if it lies outside. */
static inline uint64_t hotspot_field(struct cursor structure, uint64_t offset, size_t size)
{
	uint64_t value = 0;

	cursor_seek(&structure, offset);
	cursor_copy(&structure, &value, size);
	return value;
}

/* Reads a number in HotSpot's UNSIGNED5 encoding. */
uint32_t hotspot_read_number(const struct hotspot_layout *layout, struct cursor *cursor);
