#include "runtimes/jvm/layout.h"

#include <errno.h>

#define MAX_ROWS 8192
#define MAX_NAME 64

/* A member may have several rows, for the names that it has had. */
struct wanted {
	const char *type;
	const char *field; /* NULL for the type's size */
	size_t member;
	bool is_optional;
};

#define MEMBER(name) offsetof(struct hotspot_layout, name)

static const struct wanted wanted[] = {
	{ "Abstract_VM_Version", "_vm_major_version", MEMBER(globals.version) },
	{ "CodeCache", "_heaps", MEMBER(globals.heaps) },
	{ "AbstractInterpreter", "_code", MEMBER(globals.interpreter) },
	{ "StubRoutines", "_call_stub_return_address", MEMBER(globals.call_stub_return) },
	{ "GrowableArrayBase", "_len", MEMBER(array.length) },
	{ "GenericGrowableArray", "_len", MEMBER(array.length) },
	{ "GrowableArray<int>", "_data", MEMBER(array.items) },
	{ "CodeHeap", "_memory", MEMBER(heap.memory) },
	{ "CodeHeap", "_segmap", MEMBER(heap.segment_map) },
	{ "CodeHeap", "_log2_segment_size", MEMBER(heap.segment_shift) },
	{ "VirtualSpace", "_low_boundary", MEMBER(space.start) },
	{ "VirtualSpace", "_high_boundary", MEMBER(space.end) },
	{ "HeapBlock", "_header", MEMBER(block.header) },
	{ "HeapBlock::Header", "_used", MEMBER(block.is_used) },
	{ "HeapBlock", NULL, MEMBER(block.size_of) },
	{ "StubQueue", "_stub_buffer", MEMBER(queue.buffer) },
	{ "StubQueue", "_queue_end", MEMBER(queue.end) },
	{ "InterpreterCodelet", "_size", MEMBER(codelet.size) },
	{ "InterpreterCodelet", "_description", MEMBER(codelet.description) },
	{ "InterpreterCodelet", NULL, MEMBER(codelet.size_of) },
	{ "CodeBlob", "_name", MEMBER(blob.name) },
	{ "CodeBlob", "_size", MEMBER(blob.size) },
	{ "CodeBlob", "_header_size", MEMBER(blob.header_size) },
	{ "CodeBlob", "_frame_size", MEMBER(blob.frame_size) },
	{ "CodeBlob", "_frame_complete_offset", MEMBER(blob.frame_complete) },
	{ "CodeBlob", "_data_offset", MEMBER(blob.data_offset) },
	{ "CodeBlob", "_code_begin", MEMBER(blob.code_begin), true },
	{ "CodeBlob", "_code_offset", MEMBER(blob.code_offset), true },
	{ "CodeBlob", "_mutable_data", MEMBER(blob.mutable_data), true },
	{ "CodeBlob", "_relocation_size", MEMBER(blob.relocation_size), true },
	{ "nmethod", "_method", MEMBER(nmethod.method) },
	{ "CompiledMethod", "_method", MEMBER(nmethod.method) },
	{ "nmethod", "_compile_id", MEMBER(nmethod.compile_id) },
	{ "nmethod", "_stub_offset", MEMBER(nmethod.stub_offset), true },
	{ "nmethod", "_comp_level", MEMBER(nmethod.level), true },
	{ "nmethod", "_osr_entry_point", MEMBER(nmethod.osr_entry) },
	{ "nmethod", "_scopes_pcs_offset", MEMBER(nmethod.pcs_offset) },
	{ "nmethod", "_metadata_offset", MEMBER(nmethod.metadata_offset), true },
	{ "nmethod", "_verified_entry_point", MEMBER(nmethod.verified_entry), true },
	{ "CompiledMethod", "_scopes_data_begin", MEMBER(nmethod.scopes_begin), true },
	{ "nmethod", "_dependencies_offset", MEMBER(nmethod.dependencies_offset), true },
	{ "nmethod", "_verified_entry_offset", MEMBER(nmethod.verified_offset), true },
	{ "nmethod", "_immutable_data", MEMBER(nmethod.immutable_data), true },
	{ "nmethod", "_scopes_data_offset", MEMBER(nmethod.scopes_offset), true },
	{ "nmethod", NULL, MEMBER(nmethod.size_of) },
	{ "PcDesc", "_pc_offset", MEMBER(pc_desc.pc) },
	{ "PcDesc", "_scope_decode_offset", MEMBER(pc_desc.scope) },
	{ "PcDesc", NULL, MEMBER(pc_desc.size_of) },
	{ "Method", "_constMethod", MEMBER(method.const_method) },
	{ "ConstMethod", "_constants", MEMBER(const_method.pool) },
	{ "ConstMethod", "_constMethod_size", MEMBER(const_method.words) },
	{ "ConstMethod", "_flags", MEMBER(const_method.flags) },
	{ "ConstMethod", "_flags._flags", MEMBER(const_method.flags) },
	{ "ConstMethod", "_code_size", MEMBER(const_method.code_size) },
	{ "ConstMethod", "_name_index", MEMBER(const_method.name) },
	{ "ConstMethod", "_signature_index", MEMBER(const_method.signature) },
	{ "ConstMethod", NULL, MEMBER(const_method.size_of) },
	{ "ConstantPool", "_pool_holder", MEMBER(pool.holder) },
	{ "ConstantPool", "_source_file_name_index", MEMBER(pool.source_file), true },
	{ "ConstantPool", NULL, MEMBER(pool.size_of) },
	{ "Klass", "_name", MEMBER(klass.name) },
	{ "InstanceKlass", "_source_file_name_index", MEMBER(klass.source_file), true },
	{ "Symbol", "_length", MEMBER(symbol.length) },
	{ "Symbol", "_body", MEMBER(symbol.body) },
	{ "Symbol", "_body[0]", MEMBER(symbol.body) },
};

/* The table of fields or that of types, with the offsets of its columns. */
struct table {
	uint64_t rows;
	uint64_t stride;
	uint64_t type;
	uint64_t value;
	bool has_fields;
	uint64_t field;
	uint64_t address; /* of a static field */
};

static uint64_t *member_of(struct hotspot_layout *layout, const struct wanted *row)
{
	return (uint64_t *)((char *)layout + row->member);
}

static bool is_global(const struct wanted *row)
{
	return row->member - MEMBER(globals) < sizeof((struct hotspot_layout){}.globals);
}

static bool read_name(struct memory *memory, uint64_t pointer, struct buffer *name)
{
	name->size = 0;
	return memory_string(memory, memory_u64(memory, pointer), MAX_NAME, name) && !name->failed;
}

static void read_table(struct hotspot_layout *layout, struct memory *memory,
		       const struct table *table)
{
	CLEANUP(buffer_deinit) struct buffer type = {};
	CLEANUP(buffer_deinit) struct buffer field = {};
	uint64_t end = table->rows + MAX_ROWS * table->stride;

	for (uint64_t at = table->rows; at < end && memory_u64(memory, at + table->type);
	     at += table->stride) {
		if (!read_name(memory, at + table->type, &type))
			continue;
		for (const struct wanted *row = wanted; row < wanted + ARRAY_SIZE(wanted); row++) {
			if (!row->field == table->has_fields ||
			    strcmp(row->type, (char *)type.data) != 0 ||
			    (row->field && (!read_name(memory, at + table->field, &field) ||
					    strcmp(row->field, (char *)field.data) != 0)))
				continue;
			uint64_t value = memory_u64(
				memory, at + (is_global(row) ? table->address : table->value));

			if (is_global(row) || value < HOTSPOT_MAX_STRUCT)
				*member_of(layout, row) = value;
		}
	}
}

static uint64_t read_export(const struct runtime_image *image, struct memory *memory,
			    const char *name)
{
	return memory_u64(memory, image_export(image, name).start);
}

static bool has(uint64_t field)
{
	return field != HOTSPOT_ABSENT;
}

/* JDK 23 moved a compiled method's tables out of the code cache, and JDK 25 its metadata. */
static bool has_nmethod_tables(const struct hotspot_layout *layout)
{
	if (!has(layout->nmethod.immutable_data))
		return has(layout->blob.code_begin) && has(layout->nmethod.verified_entry) &&
		       has(layout->nmethod.scopes_begin) && has(layout->nmethod.metadata_offset) &&
		       has(layout->nmethod.dependencies_offset);
	return has(layout->blob.code_offset) && has(layout->nmethod.verified_offset) &&
	       has(layout->nmethod.scopes_offset) &&
	       (has(layout->blob.mutable_data) ? has(layout->blob.relocation_size)
					       : has(layout->nmethod.metadata_offset));
}

/* The name of something that the layout needs and lacks, or NULL. */
static const char *find_missing(struct hotspot_layout *layout)
{
	for (const struct wanted *row = wanted; row < wanted + ARRAY_SIZE(wanted); row++) {
		if (!row->is_optional && !has(*member_of(layout, row)))
			return row->type;
	}
	if (!has_nmethod_tables(layout))
		return "nmethod";
	return layout->pc_desc.size_of && layout->codelet.size_of ? NULL : "PcDesc";
}

struct target_error *hotspot_layout_read(struct hotspot_layout *layout,
					 const struct runtime_image *image, struct memory *memory)
{
	struct table fields = {
		.rows = read_export(image, memory, "gHotSpotVMStructs"),
		.stride = read_export(image, memory, "gHotSpotVMStructEntryArrayStride"),
		.type = read_export(image, memory, "gHotSpotVMStructEntryTypeNameOffset"),
		.value = read_export(image, memory, "gHotSpotVMStructEntryOffsetOffset"),
		.has_fields = true,
		.field = read_export(image, memory, "gHotSpotVMStructEntryFieldNameOffset"),
		.address = read_export(image, memory, "gHotSpotVMStructEntryAddressOffset"),
	};
	struct table types = {
		.rows = read_export(image, memory, "gHotSpotVMTypes"),
		.stride = read_export(image, memory, "gHotSpotVMTypeEntryArrayStride"),
		.type = read_export(image, memory, "gHotSpotVMTypeEntryTypeNameOffset"),
		.value = read_export(image, memory, "gHotSpotVMTypeEntrySizeOffset"),
	};

	/* The library's relocations and constructors fill the tables in. */
	if (image_export(image, "gHotSpotVMTypeEntryArrayStride").start &&
	    (fields.rows <= image->bias || !fields.stride || !types.stride))
		return target_error_create(EAGAIN, "the JVM is being loaded");
	memset(layout, 0xff, sizeof(*layout));
	read_table(layout, memory, &fields);
	if (has(layout->globals.interpreter) &&
	    (!layout->pool.holder || !memory_u64(memory, layout->globals.interpreter)))
		return target_error_create(EAGAIN, "the JVM is starting");
	read_table(layout, memory, &types);
	layout->version = memory_u32(memory, layout->globals.version);

	const char *missing = find_missing(layout);

	if (layout->version && layout->version < HOTSPOT_OLDEST_VERSION)
		return target_error_create(
			0, "its Java methods are not shown, as that takes JDK %d or later",
			HOTSPOT_OLDEST_VERSION);
	if (missing)
		return target_error_create(0,
					   "its Java methods are not shown, as this build of "
					   "HotSpot is not known: its %s differs",
					   missing);
	return NULL;
}

uint32_t hotspot_read_number(const struct hotspot_layout *layout, struct cursor *cursor)
{
	/* From JDK 20 the encoding leaves out the byte 0. */
	uint32_t excluded = layout->version >= 20;
	uint32_t sum = 0;

	for (int i = 0; i < 5; i++) {
		uint32_t byte = cursor_u8(cursor);

		sum += (byte - excluded) << 6 * i;
		if (byte < 192)
			break;
	}
	return sum;
}
