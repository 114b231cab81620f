#include "formats/aot/resolver.h"

#include "common/text.h"
#include "formats/ecma335/signature.h"
#include "formats/ecma335/types.h"
#include "formats/nettrace/details.h"
#include "formats/nettrace/names.h"

#define MAX_GROUP_SIZE 64

/* The work on one method. */
struct search {
	struct resolver *resolver;
	const struct described *method;
	struct cursor detail;
	enum resolution resolution;
	struct error *error;
	const char *assemblies[MAX_GROUP_SIZE];
	size_t assembly_count;
};

void resolver_deinit(struct resolver *resolver)
{
	assembly_writer_deinit(&resolver->references.writer);
	assemblies_deinit(&resolver->assemblies);
	hash_map_deinit(&resolver->modules);
}

static struct hash_entry *find_module(const struct resolver *resolver, uint32_t process,
				      uint64_t id)
{
	return hash_map_find_bytes(&resolver->modules, (uint64_t[]){ process, id },
				   2 * sizeof(uint64_t));
}

static struct error *add_module(struct resolver *resolver, uint32_t process, uint64_t id,
				const struct known_assembly *assembly)
{
	struct hash_entry *entry = hash_map_insert_bytes(
		&resolver->modules, (uint64_t[]){ process, id }, 2 * sizeof(uint64_t));

	TRY_ALLOC(entry);
	entry->pointer = (void *)assembly;
	return NULL;
}

/* The detail after its tag. */
static struct cursor detail_of(const struct described *item)
{
	struct cursor detail = cursor_over(item->detail.data, item->detail.size);

	cursor_u8(&detail);
	return detail;
}

static struct type_definition owner_of(const struct known_assembly *assembly, uint32_t method)
{
	return (struct type_definition){ assembly,
					 metadata_type_of_method(&assembly->metadata, method) };
}

static const struct known_assembly other_build;

/* Whether the row has the method and the type of a name such as "Shop.Box<int>:Add (T0)". */
static bool has_name(const struct known_assembly *assembly, uint32_t row, const char *name)
{
	char text[METADATA_MAX_STRING];
	const char *part = metadata_text(&assembly->metadata, TABLE_METHOD, row, METHOD_NAME, text);
	const char *colon = strchr(name, ':');

	if (!*part || !colon || !text_starts_with(colon + 1, part) ||
	    !strchr(" <", colon[1 + strlen(part)]))
		return false;
	part = metadata_text(&assembly->metadata, TABLE_TYPE_DEF, owner_of(assembly, row).row,
			     TYPE_NAME, text);
	return memmem(name, colon - name, part, strcspn(part, "`"));
}

/* A module from before the recording. One method of a type that is not generic tells it. */
static struct error *guess_module(struct resolver *resolver, const struct described *method)
{
	struct cursor detail = detail_of(method);
	bool is_class = cursor_u8(&detail) == ELEMENT_CLASS;
	uint64_t id = cursor_uleb128(&detail);

	cursor_uleb128(&detail); /* the type's row */
	if (!is_class || cursor_uleb128(&detail) || find_module(resolver, method->process, id))
		return NULL;
	TRY(assemblies_read_folders(&resolver->assemblies));

	struct type_definition type = assemblies_find_type(&resolver->assemblies, method->name,
							   strcspn(method->name, ":"), 0);

	return type.assembly && has_name(type.assembly, cursor_uleb128(&detail), method->name)
		       ? add_module(resolver, method->process, id, type.assembly)
		       : NULL;
}

struct error *resolver_add_images(struct resolver *resolver, const described_vector *images,
				  const described_vector *methods)
{
	vector_for_each(image, images) {
		if (image->name[0] == '/' && access(image->name, R_OK) == 0)
			TRY(assemblies_add_folder(&resolver->assemblies, image->name,
						  text_base_name(image->name) - image->name - 1));
	}
	vector_for_each(image, images) {
		struct cursor detail = detail_of(image);
		const struct known_assembly *assembly;
		uint64_t id = cursor_uleb128(&detail);
		uint8_t build[CLR_GUID_SIZE] = {};
		bool is_rebuilt;

		cursor_copy(&detail, build, sizeof(build));
		TRY(assemblies_open(&resolver->assemblies, image->name, build, &assembly,
				    &is_rebuilt));

		if (!assembly && is_rebuilt)
			assembly = &other_build;
		TRY(add_module(resolver, image->process, id, assembly));
		if (!assembly && !*resolver->missing && strchr(image->name, '.'))
			snprintf(resolver->missing, sizeof(resolver->missing), "%s", image->name);
	}
	vector_for_each(method, methods)
		TRY(guess_module(resolver, method));
	return NULL;
}

static bool fail(struct search *search, enum resolution resolution)
{
	search->resolution = search->resolution ?: resolution;
	return false;
}

static struct type_definition find_named(struct search *search, const char *name, size_t length,
					 uint32_t arity)
{
	search->error = search->error ?: assemblies_read_folders(&search->resolver->assemblies);
	return assemblies_find_type(&search->resolver->assemblies, name, length, arity);
}

static struct type_definition read_definition(struct search *search)
{
	const struct hash_entry *module = find_module(search->resolver, search->method->process,
						      cursor_uleb128(&search->detail));

	return (struct type_definition){ module ? module->pointer : NULL,
					 cursor_uleb128(&search->detail) };
}

static void join_group(struct search *search, const char *assembly)
{
	for (size_t i = 0; i < search->assembly_count; i++) {
		if (strcmp(search->assemblies[i], assembly) == 0)
			return;
	}
	if (search->assembly_count < MAX_GROUP_SIZE)
		search->assemblies[search->assembly_count++] = assembly;
}

static bool write_type(struct search *search, struct buffer *out, int depth);

static bool write_types(struct search *search, uint64_t count, struct buffer *out, int depth)
{
	for (; count; count--) {
		if (!write_type(search, out, depth + 1))
			return false;
	}
	return true;
}

static bool write_class(struct search *search, struct type_definition type, uint64_t arity,
			struct buffer *out)
{
	size_t start = out->size;

	if (!type.assembly || type.assembly == &other_build)
		return fail(search, type.assembly ? OF_ANOTHER_BUILD : LACKS_ASSEMBLY);
	if (!type.row || type.row > type.assembly->metadata.tables[TABLE_TYPE_DEF].count ||
	    type_definition_arity(type) != arity)
		return fail(search, arity ? OF_ANOTHER_BUILD : LACKS_ARGUMENTS);
	references_write_type(&search->resolver->references, type, out);
	/* A keyword takes one byte, and belongs to no assembly. */
	if (out->size > start + 1 && !references_is_canon(type))
		join_group(search, type.assembly->name);
	return true;
}

static bool write_type(struct search *search, struct buffer *out, int depth)
{
	struct cursor *detail = &search->detail;
	uint8_t kind = cursor_u8(detail);

	if (depth > CLR_DETAIL_MAX_DEPTH)
		return fail(search, LACKS_ARGUMENTS);
	if (kind == ELEMENT_VECTOR || kind == ELEMENT_POINTER || kind == ELEMENT_ARRAY) {
		uint8_t rank = kind == ELEMENT_ARRAY ? cursor_uleb128(detail) & 0x3f : 0;

		buffer_u8(out, kind);
		bool is_known = write_type(search, out, depth + 1);

		/* With no sizes and no lower bounds. */
		buffer_append(out, (uint8_t[]){ rank, 0, 0 }, kind == ELEMENT_ARRAY ? 3 : 0);
		return is_known;
	}
	if (kind != ELEMENT_CLASS && kind != CLR_NAMED_TYPE)
		return fail(search, LACKS_ARGUMENTS);
	const char *name = kind == CLR_NAMED_TYPE ? cursor_string(detail) : NULL;
	struct type_definition type = name ? (struct type_definition){} : read_definition(search);
	uint64_t arity = cursor_uleb128(detail);

	if (name)
		type = find_named(search, name, strlen(name), arity);
	return write_class(search, type, arity, out) && write_types(search, arity, out, depth);
}

static uint32_t find_described(struct search *search)
{
	CLEANUP(buffer_deinit) struct buffer owner_arguments = {};
	CLEANUP(buffer_deinit) struct buffer owner = {};
	CLEANUP(buffer_deinit) struct buffer arguments = {};
	struct cursor *detail = &search->detail;

	if (cursor_u8(detail) != ELEMENT_CLASS)
		return fail(search, LACKS_ARGUMENTS);
	struct type_definition type = read_definition(search);
	uint64_t arity = cursor_uleb128(detail);

	if (!type.assembly || type.assembly == &other_build)
		return fail(search, type.assembly ? OF_ANOTHER_BUILD : LACKS_ASSEMBLY);
	join_group(search, type.assembly->name);
	if (!write_types(search, arity, &owner_arguments, 0))
		return 0;
	uint32_t row = cursor_uleb128(detail);
	uint64_t count = cursor_uleb128(detail);

	if (!has_name(type.assembly, row, search->method->name))
		return fail(search, OF_ANOTHER_BUILD);
	if (count != method_arity(&type.assembly->metadata, row))
		return fail(search, LACKS_ARGUMENTS);
	if (count)
		assembly_write_number(&arguments, count);
	type = owner_of(type.assembly, row);
	if (!write_class(search, type, arity, &owner) || !write_types(search, count, &arguments, 0))
		return 0;
	buffer_append(&owner, owner_arguments.data, owner_arguments.size);
	owner.size = arity ? owner.size : 0;
	return references_add_method(&search->resolver->references, type, &owner, row, &arguments)
		       ?: fail(search, OF_ANOTHER_BUILD);
}

/* Spells a method as the runtime's tables and events do. */
static bool is_spelled(const struct metadata *metadata, uint32_t row, const char *wanted)
{
	CLEANUP(buffer_deinit) struct buffer blob = {};
	CLEANUP(buffer_deinit) struct buffer signature = {};
	CLEANUP(buffer_deinit) struct buffer name = {};
	char text[METADATA_MAX_STRING];
	const char *method = metadata_text(metadata, TABLE_METHOD, row, METHOD_NAME, text);
	uint32_t index = metadata_cell(metadata, TABLE_METHOD, row, METHOD_SIGNATURE);

	if (!text_starts_with(wanted, method) || method_arity(metadata, row) ||
	    !signature_spell(&(struct signature_scope){ metadata },
			     metadata_blob(metadata, index, &blob), &signature))
		return false;
	buffer_u8(&signature, 0);
	return !signature.failed &&
	       strcmp(clr_name_from_parts("", method, (const char *)signature.data, &name),
		      wanted) == 0;
}

/* A sample's name has no namespaces in its type arguments, so generic code is left out. */
static uint32_t find_sampled(struct search *search)
{
	const char *name = search->method->name;
	size_t length = strcspn(name, ":");
	struct type_definition type = find_named(search, name, length, 0);

	if (!type.assembly)
		return fail(search,
			    length && name[length - 1] == '>' ? LACKS_ARGUMENTS : LACKS_ASSEMBLY);
	const struct metadata *metadata = &type.assembly->metadata;

	join_group(search, type.assembly->name);
	for (uint32_t row = metadata_cell(metadata, TABLE_TYPE_DEF, type.row, TYPE_DEF_METHODS);
	     name[length] && row <= metadata->tables[TABLE_METHOD].count &&
	     owner_of(type.assembly, row).row == type.row;
	     row++) {
		if (is_spelled(metadata, row, name + length + 1))
			return references_add_method(&search->resolver->references, type,
						     &(struct buffer){}, row, &(struct buffer){})
				       ?: fail(search, OF_ANOTHER_BUILD);
	}
	return fail(search, LACKS_ARGUMENTS);
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

struct error *resolver_find(struct resolver *resolver, const struct described *method,
			    struct resolved_method *out)
{
	struct search search = { resolver, method, detail_of(method) };

	out->token = method->detail.size ? find_described(&search) : find_sampled(&search);
	out->resolution = search.resolution;
	out->group.size = 0;
	if (search.assembly_count)
		qsort(search.assemblies + 1, search.assembly_count - 1, sizeof(*search.assemblies),
		      compare_names);
	for (size_t i = 0; i < search.assembly_count; i++)
		buffer_printf(&out->group, "%s;", search.assemblies[i]);
	return search.error ?: out->group.failed ? error_no_memory() : NULL;
}
