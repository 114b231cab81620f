#include "runtimes/dotnet/tables/methods.h"

#include "formats/ecma335/signature.h"
#include "formats/nettrace/names.h"
#include "runtimes/dotnet/tables/structures.h"

#define MAX_DEPTH 16
#define MAX_TYPE_NAME 4096
#define MAX_SIGNATURE_SIZE 16384
#define MAX_RANK 32
#define MAX_VERSIONS 64
#define DYNAMIC_CLASS "dynamicClass"

#define IS_TYPE_DESCRIPTION 2 /* in a type handle: a pointer or a type variable */
#define TYPE_HAS_COMPONENTS 0x80000000
#define TYPE_GENERICS_MASK 0x30
#define TYPE_ARRAY_MASK 0xc0000
#define TYPE_IS_ARRAY 0x80000
#define TYPE_IS_VECTOR 0x20000
#define TYPE_SIZE 64
#define VECTOR_BASE_SIZE 24
#define CANONICAL_TAG_MASK 3

/* .NET 8: which of a type's optional slots it has. Two lie inside it, the rest after its virtuals.
 */
#define SLOTS_BEFORE_MODULE 0xf
#define HAS_MODULE_SLOT 0x10
#define INNER_SLOTS 2
#define VIRTUALS_PER_CHUNK 8

#define METHOD_IS_TIERED 0x8000
#define MODULE_ALLOWS_OPTIMIZING 0x800
#define VERSIONS_FIRST_NODE 16

struct version_node {
	uint64_t code;
	uint64_t method;
	uint64_t il_version;
	uint64_t next;
	uint32_t id;
	uint32_t tier;
};

struct naming {
	struct clr_process *clr;
	bool is_permanent;
	struct buffer type;
	struct buffer signature;
	struct buffer storage;
};

static void naming_deinit(struct naming *naming)
{
	buffer_deinit(&naming->type);
	buffer_deinit(&naming->signature);
	buffer_deinit(&naming->storage);
}

static bool is_generic(const struct loaded_type *type)
{
	return !(type->flags & TYPE_HAS_COMPONENTS) && type->flags & TYPE_GENERICS_MASK;
}

static uint32_t row_of(const struct clr_process *clr, const struct loaded_type *type)
{
	return type->flags_and_row >> (clr->layout.version == 8 ? 16 : 8);
}

/* The module that defines a type. */
static uint64_t module_of(struct clr_process *clr, uint64_t address, struct loaded_type type)
{
	if (clr->layout.version > 8 || !is_generic(&type))
		return type.module;
	if (type.class_or_canonical & CANONICAL_TAG_MASK) {
		address = type.class_or_canonical & ~(uint64_t)CANONICAL_TAG_MASK;
		memory_read(clr->memory, address, &type, sizeof(type));
	}
	if (!(type.flags_and_row & HAS_MODULE_SLOT))
		return type.module;

	uint64_t slot = __builtin_popcount(type.flags_and_row & SLOTS_BEFORE_MODULE);

	if (slot >= INNER_SLOTS)
		slot += align_up(type.virtual_count, VIRTUALS_PER_CHUNK) / VIRTUALS_PER_CHUNK;
	return memory_u64(clr->memory,
			  address + TYPE_SIZE + (slot - INNER_SLOTS) * sizeof(uint64_t));
}

static bool add_definition(struct buffer *out, const struct metadata *metadata, uint32_t row,
			   int depth)
{
	uint32_t outer = metadata_outer_type(metadata, TABLE_TYPE_DEF, row);
	char text[METADATA_MAX_STRING];

	if (outer && (depth == MAX_DEPTH || !add_definition(out, metadata, outer, depth + 1)))
		return false;

	const char *part = metadata_text(metadata, TABLE_TYPE_DEF, row, TYPE_NAMESPACE, text);

	buffer_printf(out, "%s%s%s", outer ? "+" : "", part, *part ? "." : "");
	part = metadata_text(metadata, TABLE_TYPE_DEF, row, TYPE_NAME, text);
	buffer_printf(out, "%s", part);
	return *part;
}

static bool add_type(struct naming *naming, uint64_t address, int depth);

static bool add_array(struct naming *naming, const struct loaded_type *type, int depth)
{
	/* An array's header has a length and a lower bound for each dimension. */
	uint32_t rank = type->flags & TYPE_IS_VECTOR
				? 1
				: (type->base_size - VECTOR_BASE_SIZE) / (2 * sizeof(uint32_t));

	if (rank > MAX_RANK || !add_type(naming, type->dictionaries_or_element, depth))
		return false;
	buffer_printf(&naming->type, "[");
	for (; rank > 1; rank--)
		buffer_printf(&naming->type, ",");
	buffer_printf(&naming->type, "]");
	return true;
}

/* A type has a dictionary for each generic ancestor. Its own is last, and starts with its
 * arguments. */
static bool add_arguments(struct naming *naming, uint64_t dictionaries, int depth)
{
	struct memory *memory = naming->clr->memory;
	struct {
		uint16_t dictionaries;
		uint16_t arguments;
	} counts;

	memory_read(memory, dictionaries - sizeof(counts), &counts, sizeof(counts));

	uint64_t own =
		memory_u64(memory, dictionaries + (counts.dictionaries - 1) * sizeof(uint64_t));

	for (size_t i = 0; i < counts.arguments; i++) {
		buffer_printf(&naming->type, i ? "," : "[");
		if (!add_type(naming, memory_u64(memory, own + i * sizeof(uint64_t)), depth))
			return false;
	}
	buffer_printf(&naming->type, "]");
	return counts.arguments;
}

static bool add_class(struct naming *naming, uint64_t address, const struct loaded_type *type)
{
	struct clr_module scratch;
	const struct clr_module *module =
		clr_module_open(naming->clr, module_of(naming->clr, address, *type),
				naming->is_permanent, &scratch);

	return module &&
	       add_definition(&naming->type, &module->metadata, row_of(naming->clr, type), 0);
}

static bool add_type(struct naming *naming, uint64_t address, int depth)
{
	struct loaded_type type;

	/* Types can nest without end, as in a builder whose every step wraps the last. */
	if (address & IS_TYPE_DESCRIPTION || ++depth > MAX_DEPTH) {
		buffer_printf(&naming->type, "?");
		return naming->type.size < MAX_TYPE_NAME * MAX_DEPTH;
	}
	if (!memory_read(naming->clr->memory, address, &type, sizeof(type)))
		return false;
	if (naming->type.size > MAX_TYPE_NAME)
		depth = MAX_DEPTH;
	if (naming->type.size > MAX_TYPE_NAME * MAX_DEPTH)
		return false;
	if ((type.flags & TYPE_ARRAY_MASK) == TYPE_IS_ARRAY)
		return add_array(naming, &type, depth);
	return add_class(naming, address, &type) &&
	       (!is_generic(&type) || add_arguments(naming, type.dictionaries_or_element, depth));
}

static bool join_parts(struct naming *naming, const char *type, const char *method,
		       struct buffer *name)
{
	buffer_u8(&naming->signature, '\0');
	if (!*method || naming->type.failed || naming->signature.failed)
		return false;
	name->size =
		strlen(clr_name_from_parts(type, method, (char *)naming->signature.data, name));
	return name->size;
}

static bool add_loaded_type(void *context, uint64_t address, struct buffer *out)
{
	struct naming *naming = context;

	naming->type.size = 0;
	if (!add_type(naming, address, 0) || naming->type.failed)
		return false;
	buffer_append(out, naming->type.data, naming->type.size);
	return true;
}

static bool name_dynamic(struct naming *naming, uint64_t address, struct buffer *name)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct clr_process *clr = naming->clr;
	struct dynamic_method method;

	memory_read(clr->memory, address + clr->layout.method_size, &method, sizeof(method));

	struct byte_source bytes = clr_bytes(clr, method.signature, method.signature_size, false);

	return memory_string(clr->memory, method.name, METADATA_MAX_STRING, &text) &&
	       !text.failed &&
	       signature_spell(&(struct signature_scope){ NULL, add_loaded_type, naming },
			       byte_source_load(&bytes, MAX_SIGNATURE_SIZE, &naming->storage),
			       &naming->signature) &&
	       join_parts(naming, DYNAMIC_CLASS, (char *)text.data, name);
}

/* Each type lists the first of its methods, except in metadata that is still being emitted. */
static bool may_define(const struct metadata *metadata, uint32_t type, uint32_t method)
{
	uint32_t end = metadata_cell(metadata, TABLE_TYPE_DEF, type + 1, TYPE_DEF_METHODS);

	return metadata->tables[TABLE_METHOD_POINTER].count ||
	       (metadata_cell(metadata, TABLE_TYPE_DEF, type, TYPE_DEF_METHODS) <= method &&
		(!end || method < end));
}

static bool name_defined(struct naming *naming, const struct clr_method *method, uint32_t type_row,
			 struct buffer *name)
{
	struct clr_module scratch;
	const struct clr_module *module =
		clr_module_open(naming->clr, method->module, method->is_permanent, &scratch);
	char text[METADATA_MAX_STRING];

	if (!module || !may_define(&module->metadata, type_row, method->row))
		return false;

	const struct metadata *metadata = &module->metadata;
	uint32_t signature = metadata_cell(metadata, TABLE_METHOD, method->row, METHOD_SIGNATURE);

	return signature_spell(&(struct signature_scope){ metadata },
			       metadata_blob(metadata, signature, &naming->storage),
			       &naming->signature) &&
	       join_parts(naming, (char *)naming->type.data,
			  metadata_text(metadata, TABLE_METHOD, method->row, METHOD_NAME, text),
			  name);
}

bool clr_method_name(struct clr_process *clr, struct clr_method *method, struct buffer *name)
{
	CLEANUP(naming_deinit) struct naming naming = { clr, method->is_permanent };
	struct method_head head;
	struct method_chunk chunk;
	struct loaded_type type;

	if (method->address % METHOD_ALIGNMENT ||
	    !memory_read(clr->memory, method->address, &head, sizeof(head)) ||
	    !memory_read(clr->memory, chunk_of(method->address, &head), &chunk, sizeof(chunk)) ||
	    head.chunk_index > chunk.size ||
	    !memory_read(clr->memory, chunk.type, &type, sizeof(type)))
		return false;
	if ((head.flags & METHOD_KIND_MASK) == METHOD_KIND_DYNAMIC)
		return name_dynamic(&naming, method->address, name);
	method->module = module_of(clr, chunk.type, type);
	method->row = (uint32_t)(chunk.flags_and_row & METHOD_ROW_MASK) << METHOD_ROW_BITS |
		      (head.flags_and_row & METHOD_ROW_MASK);
	return add_type(&naming, chunk.type, 0) &&
	       name_defined(&naming, method, row_of(clr, &type), name);
}

/* The table is addressed by double hashing, and each entry starts with its method. */
static uint64_t search_versions(struct clr_process *clr, uint64_t method)
{
	struct memory *memory = clr->memory;
	uint64_t global =
		memory_u64(memory, clr->globals + clr->layout.domain_slot * sizeof(uint64_t));
	uint64_t table = memory_u64(memory, global) + clr->layout.domain_versions;
	uint64_t entries = memory_u64(memory, table);
	uint32_t size = memory_u32(memory, table + sizeof(entries));
	uint32_t hash = method;

	for (uint64_t i = 0; i < MAX_VERSIONS && size > 1; i++) {
		uint64_t index = (hash + i * (hash % (size - 1) + 1)) % size;
		uint64_t entry = memory_u64(memory, entries + index * sizeof(entry));

		if (!entry || memory_u64(memory, entry) == method)
			return entry;
	}
	return 0;
}

/* A method's first code is in no list. */
static const char *first_tier(struct clr_process *clr, const struct clr_method *method)
{
	struct method_head head;

	memory_read(clr->memory, method->address, &head, sizeof(head));
	if (head.flags_and_row & METHOD_IS_TIERED)
		return clr_tier_name(CLR_TIER_QUICK);
	if (method->module && !(memory_u32(clr->memory, method->module + clr->layout.module_flags) &
				MODULE_ALLOWS_OPTIMIZING))
		return clr_tier_name(CLR_TIER_UNOPTIMIZED);
	return clr_tier_name(CLR_TIER_OPTIMIZED);
}

const char *clr_method_tier(struct clr_process *clr, const struct clr_method *method,
			    uint64_t start)
{
	static const enum clr_tier tiers[] = {
		CLR_TIER_QUICK,         CLR_TIER_1,
		CLR_TIER_1_REPLACEMENT, CLR_TIER_OPTIMIZED,
		CLR_TIER_INSTRUMENTED,  CLR_TIER_INSTRUMENTED_OPTIMIZED,
	};
	struct memory *memory = clr->memory;
	uint64_t versions =
		clr->layout.version == 8
			? search_versions(clr, method->address)
			: memory_u64(
				  memory,
				  memory_u64(memory, method->address + sizeof(struct method_head)));
	struct version_node node = { .next = memory_u64(memory, versions + VERSIONS_FIRST_NODE) };

	for (int i = 0; i < MAX_VERSIONS && node.next; i++) {
		memory_read(memory, node.next, &node, sizeof(node));
		if (node.code == start && node.method == method->address)
			return node.tier < ARRAY_SIZE(tiers) ? clr_tier_name(tiers[node.tier])
							     : NULL;
	}
	return first_tier(clr, method);
}
