#include "formats/aot/assemblies.h"

#include <fcntl.h>
#include <limits.h>

#include "common/directory.h"
#include "common/text.h"
#include "formats/ecma335/pdb.h"

#define MAX_FILES 4096
#define MAX_NESTING 16

void assemblies_deinit(struct assemblies *set)
{
	hash_map_for_each(entry, &set->files) {
		if (entry->pointer)
			buffer_deinit(&((struct known_assembly *)entry->pointer)->storage);
	}
	hash_map_free_all(&set->files);
	hash_map_deinit(&set->types);
	intern_table_deinit(&set->folders);
	vector_deinit(&set->definitions);
}

struct error *assemblies_add_folder(struct assemblies *set, const char *path, size_t length)
{
	TRY_ALLOC(intern(&set->folders, path, length) != INTERN_FAILED);
	return NULL;
}

static void read_build(struct known_assembly *assembly, int fd)
{
	struct byte_source file = byte_source_of_file(&fd, lseek(fd, 0, SEEK_END));
	struct pdb_reference reference;
	struct pe_image image;

	if (pe_image_parse(&image, &file, false) && pdb_find_reference(&image, &reference))
		memcpy(assembly->build, reference.id, sizeof(assembly->build));
}

static struct error *load(struct assemblies *set, const char *path,
			  const struct known_assembly **out)
{
	struct hash_entry *entry = hash_map_find_bytes(&set->files, path, strlen(path));

	*out = entry ? entry->pointer : NULL;
	if (entry)
		return NULL;
	/* A path from a trace may lead to a FIFO, which has no size and so is never read. */
	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return NULL;
	if (set->files.count == MAX_FILES)
		return error_create("there are more than %d assemblies to look at", MAX_FILES);
	cleanup_free struct known_assembly *assembly = calloc(1, sizeof(*assembly));
	char name[METADATA_MAX_STRING];

	TRY_ALLOC(assembly && (entry = hash_map_insert_bytes(&set->files, path, strlen(path))));
	OWNED(error) error = metadata_load(&assembly->metadata, fd, &assembly->storage);

	if (!error)
		snprintf(
			assembly->name, sizeof(assembly->name), "%s",
			metadata_text(&assembly->metadata, TABLE_ASSEMBLY, 1, ASSEMBLY_NAME, name));
	if (*assembly->name)
		read_build(assembly, fd);
	if (*assembly->name)
		*out = entry->pointer = take(assembly);
	else
		buffer_deinit(&assembly->storage);
	return NULL;
}

static struct error *load_build(struct assemblies *set, const char *path, const uint8_t *build,
				const struct known_assembly **out, bool *is_rebuilt)
{
	static const uint8_t unknown[CLR_GUID_SIZE];

	TRY(load(set, path, out));
	if (*out && memcmp(build, unknown, CLR_GUID_SIZE) != 0 &&
	    memcmp((*out)->build, unknown, CLR_GUID_SIZE) != 0 &&
	    memcmp((*out)->build, build, CLR_GUID_SIZE) != 0) {
		*is_rebuilt = true;
		*out = NULL;
	}
	return NULL;
}

struct error *assemblies_open(struct assemblies *set, const char *path,
			      const uint8_t build[CLR_GUID_SIZE], const struct known_assembly **out,
			      bool *is_rebuilt)
{
	const char *name = text_base_name(strrchr(path, '\\') ? strrchr(path, '\\') + 1 : path);
	char other[PATH_MAX];

	*is_rebuilt = false;
	TRY(load_build(set, path, build, out, is_rebuilt));
	for (size_t i = 0; !*out && i < set->folders.values.count; i++) {
		snprintf(other, sizeof(other), "%s/%s", (const char *)intern_get(&set->folders, i),
			 name);
		TRY(load_build(set, other, build, out, is_rebuilt));
	}
	return NULL;
}

uint32_t type_definition_arity(struct type_definition type)
{
	const struct metadata *metadata = &type.assembly->metadata;
	uint32_t owner = type.row << 1;

	return metadata_lower_bound(metadata, TABLE_GENERIC_PARAMETER, PARAMETER_OWNER, owner + 1) -
	       metadata_lower_bound(metadata, TABLE_GENERIC_PARAMETER, PARAMETER_OWNER, owner);
}

bool type_is_named(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		   const char *space, const char *name)
{
	char text[METADATA_MAX_STRING];

	return strcmp(metadata_text(metadata, table, row, TYPE_NAME, text), name) == 0 &&
	       strcmp(metadata_text(metadata, table, row, TYPE_NAMESPACE, text), space) == 0;
}

static void append_to_key(struct buffer *key, const char *name, size_t length)
{
	for (const char *end = name + length; name < end; name++) {
		if (*name != '`')
			buffer_u8(key, *name == '+' || *name == '/' ? '.' : *name);
		else
			name += strspn(name + 1, "0123456789");
	}
}

static void append_definition(struct buffer *key, const struct metadata *metadata, uint32_t row,
			      int depth)
{
	uint32_t outer =
		depth < MAX_NESTING ? metadata_outer_type(metadata, TABLE_TYPE_DEF, row) : 0;
	char text[METADATA_MAX_STRING];
	const char *name = metadata_text(metadata, TABLE_TYPE_DEF, row, TYPE_NAMESPACE, text);

	if (outer)
		append_definition(key, metadata, outer, depth + 1);
	else
		append_to_key(key, name, strlen(name));
	append_to_key(key, ".", outer || *name);
	name = metadata_text(metadata, TABLE_TYPE_DEF, row, TYPE_NAME, text);
	append_to_key(key, name, strlen(name));
}

static struct error *index_types(struct assemblies *set, const struct known_assembly *assembly)
{
	CLEANUP(buffer_deinit) struct buffer key = {};

	for (uint32_t row = 2; row <= assembly->metadata.tables[TABLE_TYPE_DEF].count; row++) {
		struct type_definition type = { assembly, row };

		key.size = 0;
		buffer_u32(&key, type_definition_arity(type));
		append_definition(&key, &assembly->metadata, row, 0);
		TRY_ALLOC(!key.failed);

		struct hash_entry *entry = hash_map_insert_bytes(&set->types, key.data, key.size);

		TRY_ALLOC(entry && (entry->number || vector_push(&set->definitions, type)));
		entry->number = entry->number ?: set->definitions.count;

		struct type_definition *first = &set->definitions.items[entry->number - 1];

		/* Another copy of the same assembly is no rival. */
		if (first->assembly && strcmp(first->assembly->name, assembly->name) != 0)
			first->assembly = NULL;
	}
	return NULL;
}

struct error *assemblies_read_folders(struct assemblies *set)
{
	const struct known_assembly *ignored;
	char path[PATH_MAX];

	if (set->has_read_folders)
		return NULL;
	set->has_read_folders = true;
	vector_for_each(folder, &set->folders.values) {
		CLEANUP(directory_close) DIR *entries = directory_open(AT_FDCWD, folder->data);

		directory_for_each(name, entries) {
			snprintf(path, sizeof(path), "%s/%s", (const char *)folder->data, name);
			if (text_ends_with(name, ".dll"))
				TRY(load(set, path, &ignored));
		}
	}
	hash_map_for_each(entry, &set->files) {
		if (entry->pointer)
			TRY(index_types(set, entry->pointer));
	}
	return NULL;
}

struct type_definition assemblies_find_type(const struct assemblies *set, const char *name,
					    size_t length, uint32_t arity)
{
	CLEANUP(buffer_deinit) struct buffer key = {};

	buffer_u32(&key, arity);
	append_to_key(&key, name, length);

	const struct hash_entry *entry =
		key.failed ? NULL : hash_map_find_bytes(&set->types, key.data, key.size);

	return entry ? set->definitions.items[entry->number - 1] : (struct type_definition){};
}
