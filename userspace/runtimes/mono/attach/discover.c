#include "runtimes/mono/attach/discover.h"

#include <errno.h>
#include <string.h>

#include "common/arch.h"
#include "common/vector.h"
#include "formats/ecma335/types.h"
#include "runtimes/mono/attach/accesses.h"
#include "runtimes/mono/attach/names.h"
#include "runtimes/reader/references.h"

#define MAX_ACCESSES 32
#define GETTER_SIZE 32
#define FUNCTION_START_SIZE 256
#define MAX_DOMAIN_SIZE 1024
#define MAX_CLASS_SIZE 320
#define MAX_INFO_HEADER 48
#define MAX_METHOD_SIZE 64
#define MAX_SAMPLED_CHUNKS 64

struct accesses {
	struct access items[MAX_ACCESSES];
	size_t count;
};

static struct accesses accesses_of(struct memory *memory, uint64_t base, const char *function,
				   size_t size)
{
	static __typeof__(find_accesses_arm64) *const finders[] = {
		[ARCH_X86_64] = find_accesses_x86_64,
		[ARCH_ARM64] = find_accesses_arm64,
	};
	uint64_t address = memory_symbol(memory, base, function);
	uint8_t code[FUNCTION_START_SIZE];
	struct accesses found = {};

	if (address && memory_read(memory, address, code, size))
		found.count = finders[ARCH_HOST](code, size, address, found.items, MAX_ACCESSES);
	return found;
}

/* The first such access from `*index` on, which then follows it, or 0. */
static uint64_t next_access(const struct accesses *accesses, size_t *index, enum access_kind kind,
			    unsigned int size)
{
	while (*index < accesses->count) {
		const struct access *access = &accesses->items[(*index)++];

		if (access->kind == kind && access->size == size)
			return access->where;
	}
	return 0;
}

/* The first global that the function increments. */
static uint64_t find_counter(const struct accesses *accesses)
{
	size_t index = 0;

	for (uint64_t loaded; (loaded = next_access(accesses, &index, ACCESS_LOAD_GLOBAL, 4));) {
		size_t later = index;

		if (next_access(accesses, &later, ACCESS_STORE_GLOBAL, 4) == loaded)
			return loaded;
	}
	return 0;
}

/* The address of what a getter reads from a global struct, or 0. */
static uint64_t find_global_field(struct memory *memory, uint64_t base, const char *getter)
{
	uint64_t address = memory_symbol(memory, base, getter);
	struct references references = {};
	uint8_t code[GETTER_SIZE];

	if (address && memory_read(memory, address, code, sizeof(code)))
		references_find(code, sizeof(code), address, &references);
	for (const struct reference *at = references.items;
	     at < references.items + references.count; at++) {
		if (at->is_accessed && !at->slot)
			return at->offset;
	}
	return 0;
}

struct error *mono_layout_find_globals(struct mono_layout *layout, struct memory *memory,
				       uint64_t base)
{
	struct accesses root = accesses_of(memory, base, "mono_get_root_domain", GETTER_SIZE);
	struct accesses id = accesses_of(memory, base, "mono_domain_get_id", GETTER_SIZE);
	struct accesses list =
		accesses_of(memory, base, "mono_domain_get_by_id", FUNCTION_START_SIZE);
	struct accesses create =
		accesses_of(memory, base, "mono_domain_create", FUNCTION_START_SIZE);
	size_t in_list = 0;

	if (!memory_symbol(memory, base, "mono_get_root_domain"))
		return error_from_errno(ENOENT, "cannot find mono_get_root_domain");
	layout->root_domain = next_access(&root, &(size_t){ 0 }, ACCESS_LOAD_GLOBAL, 8);
	layout->domain_id = next_access(&id, &(size_t){ 0 }, ACCESS_LOAD_FIELD, 4);
	/* It checks the id against the list's size, and then indexes the list. */
	layout->domain_list_size = next_access(&list, &in_list, ACCESS_LOAD_GLOBAL, 2);
	layout->domain_list = next_access(&list, &in_list, ACCESS_LOAD_GLOBAL, 8);
	layout->domains_created = find_counter(&create);
	layout->object_class = find_global_field(memory, base, "mono_get_object_class");
	layout->is_interpreting = memory_symbol(memory, base, "mono_use_interpreter");
	if (!layout->root_domain || !layout->domain_id || !layout->domain_list ||
	    !layout->domains_created)
		return error_create("its code does not show where its domains are");
	return NULL;
}

static bool has_sound_domains(const struct mono_layout *layout, struct memory *memory,
			      uint64_t root)
{
	memory->failed = false;
	return memory_u64(memory, memory_u64(memory, layout->domain_list)) == root &&
	       memory_u16(memory, layout->domain_list_size) > 0 &&
	       memory_u32(memory, layout->domains_created) > 0 &&
	       memory_u64(memory, root + layout->domain_id) == 0 && !memory->failed;
}

/* A chunk records where the code of its last entry ends. */
static bool find_info_fields(struct mono_layout *layout, struct memory *memory,
			     const struct mono_chunk *chunk)
{
	uint64_t info = chunk->entries[chunk->count - 1];

	for (uint32_t start = 8; start < MAX_INFO_HEADER; start += 8) {
		for (uint32_t size = start + 8; size < MAX_INFO_HEADER; size += 4) {
			uint64_t length = memory_u32(memory, info + size);

			if (length &&
			    memory_u64(memory, info + start) + length == chunk->code_end) {
				layout->info_code_start = start;
				layout->info_code_size = size;
				return true;
			}
		}
	}
	return false;
}

/* Collects what some of the table's entries stand for: methods, mostly. */
static bool sample_table(struct mono_layout *layout, struct memory *memory, uint64_t table,
			 u64_vector *owners)
{
	uint32_t chunk_count = memory_u32(memory, table + MONO_TABLE_COUNTS);
	uint64_t step = chunk_count / MAX_SAMPLED_CHUNKS + 1;
	uint64_t previous_end = 0;

	owners->count = 0;
	for (uint64_t i = 0; i < chunk_count; i += step) {
		struct mono_chunk chunk;

		memory_read(memory, memory_u64(memory, table + MONO_TABLE_CHUNKS + i * 8), &chunk,
			    sizeof(chunk));
		if (!chunk.count || chunk.count > MONO_CHUNK_CAPACITY ||
		    chunk.code_end < previous_end ||
		    (i == 0 && !find_info_fields(layout, memory, &chunk)))
			return false;
		previous_end = chunk.code_end;
		for (uint32_t j = 0; j < chunk.count; j++) {
			uint64_t owner = memory_u64(memory, chunk.entries[j]);

			if (owner && !vector_push(owners, owner))
				return false;
		}
	}
	return owners->count;
}

/* The JIT table is the first thing in the domain that points back at it and holds sorted code. */
static bool find_table(struct mono_layout *layout, struct memory *memory, uint64_t root,
		       u64_vector *owners)
{
	for (uint32_t offset = layout->domain_id / 8 * 8; offset < MAX_DOMAIN_SIZE; offset += 8) {
		uint64_t table = memory_u64(memory, root + offset);

		if (memory_u64(memory, table) == root) {
			layout->domain_table = offset;
			return sample_table(layout, memory, table, owners);
		}
	}
	return false;
}

static uint32_t find_string_field(struct memory *memory, uint64_t object, const char *text)
{
	for (uint32_t offset = 8; offset < MAX_CLASS_SIZE / 2; offset += 8) {
		if (memory_string_equals(memory, memory_u64(memory, object + offset), text))
			return offset;
	}
	return 0;
}

/* One byte of a pointer can look like the kind, so the attributes and padding must be zero too. */
static bool is_object_type(struct memory *memory, uint64_t type)
{
	return !memory_u16(memory, type + MONO_TYPE_KIND - 2) &&
	       memory_u8(memory, type + MONO_TYPE_KIND) == ELEMENT_OBJECT &&
	       !memory_u32(memory, type + MONO_TYPE_FLAGS + 1);
}

/* A class holds its by-reference and by-value types side by side. They differ in one bit. */
static bool find_class_type(struct mono_layout *layout, struct memory *memory, uint64_t object)
{
	for (uint32_t offset = layout->class_namespace + 24; offset < MAX_CLASS_SIZE; offset += 8) {
		uint64_t type = object + offset;

		if (is_object_type(memory, type - 16) && is_object_type(memory, type)) {
			layout->class_type = offset;
			layout->type_by_reference = memory_u8(memory, type - 16 + MONO_TYPE_FLAGS) ^
						    memory_u8(memory, type + MONO_TYPE_FLAGS);
			return __builtin_popcount(layout->type_by_reference) == 1;
		}
	}
	return false;
}

/* Works if `object` is the class System.Object, which is its own element class. */
static bool find_class_fields(struct mono_layout *layout, struct memory *memory, uint64_t object)
{
	if (!object || memory_u64(memory, object) != object)
		return false;
	layout->class_name = find_string_field(memory, object, "Object");
	layout->class_namespace =
		layout->class_name ? find_string_field(memory, object, "System") : 0;
	if (!layout->class_namespace || layout->class_name < 32)
		return false;
	/* Before the name come the parent, the enclosing class and the image. */
	layout->class_nested_in = layout->class_name - 16;
	return !memory_u64(memory, object + layout->class_nested_in - 8) &&
	       !memory_u64(memory, object + layout->class_nested_in) &&
	       memory_u64(memory, object + layout->class_nested_in + 8) &&
	       find_class_type(layout, memory, object);
}

/*
 * Before any program runs, Mono calls an exception's constructor through a wrapper that belongs to
 * System.Object and is named for its signature. That one method shows where everything is.
 */
static bool find_method_fields(struct mono_layout *layout, struct memory *memory, uint64_t method)
{
	static const char prefix[] = "runtime_invoke_";
	char name[sizeof(prefix) - 1];

	for (uint32_t offset = 24; offset < MAX_METHOD_SIZE; offset += 8) {
		if (!memory_read(memory, memory_u64(memory, method + offset), name, sizeof(name)) ||
		    memcmp(name, prefix, sizeof(name)) != 0)
			continue;
		layout->method_name = offset;
		layout->method_signature = offset - 8;
		layout->method_class = offset - 16;
		return find_class_fields(layout, memory,
					 memory_u64(memory, method + layout->method_class));
	}
	return false;
}

/* The layout must spell out that same wrapper as Mono would. */
static bool names_the_wrapper(const struct mono_layout *layout, struct memory *memory,
			      uint64_t method)
{
	static const char start[] = "(wrapper runtime-invoke) object:runtime_invoke_";
	CLEANUP(buffer_deinit) struct buffer name = {};
	bool is_dynamic;

	return mono_name_method(layout, memory, method, &name, &is_dynamic) && !is_dynamic &&
	       strncmp((char *)name.data, start, strlen(start)) == 0 &&
	       strstr((char *)name.data, " (object,intptr,intptr,intptr)");
}

/* The interpreter compiles no such wrapper. But System.Object has a table of virtual methods. */
static bool find_fields_from_object(struct mono_layout *layout, struct memory *memory)
{
	uint64_t object = memory_u64(memory, layout->object_class);

	if (!find_class_fields(layout, memory, object))
		return false;
	for (uint32_t table = layout->class_namespace; table < MAX_CLASS_SIZE; table += 8) {
		uint64_t method = memory_u64(memory, memory_u64(memory, object + table));

		for (uint32_t offset = 24; offset < MAX_METHOD_SIZE; offset += 8) {
			uint64_t name = memory_u64(memory, method + offset);

			if (memory_u64(memory, method + offset - 16) != object ||
			    !(memory_string_equals(memory, name, "ToString") ||
			      memory_string_equals(memory, name, "Equals")))
				continue;
			layout->method_name = offset;
			layout->method_signature = offset - 8;
			layout->method_class = offset - 16;
			return true;
		}
	}
	return false;
}

static struct error *find_fields(struct mono_layout *layout, struct memory *memory)
{
	CLEANUP(vector_deinit) u64_vector owners = {};
	uint64_t root = memory_u64(memory, layout->root_domain);

	if (!has_sound_domains(layout, memory, root))
		return error_create("its list of domains was not recognised");
	if (!find_table(layout, memory, root, &owners))
		return error_create("its JIT table was not recognised");
	vector_for_each(method, &owners) {
		if (find_method_fields(layout, memory, *method) &&
		    names_the_wrapper(layout, memory, *method))
			return NULL;
	}
	if (memory_u32(memory, layout->is_interpreting) && find_fields_from_object(layout, memory))
		return NULL;
	return error_create("its methods and classes were not recognised");
}

struct error *mono_layout_find_fields(struct mono_layout *layout, struct memory *memory)
{
	memory_start_caching(memory);
	struct error *error = find_fields(layout, memory);

	memory_stop_caching(memory);
	return error;
}
