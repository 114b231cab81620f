/* The assemblies that a .mibc profile refers to, as files on this machine. A zeroed set is empty.
 */
#pragma once

#include "common/hash_map.h"
#include "common/intern.h"
#include "formats/ecma335/metadata.h"
#include "formats/nettrace/details.h"

struct known_assembly {
	struct metadata metadata;
	struct buffer storage;
	char name[METADATA_MAX_STRING];
	uint8_t build[CLR_GUID_SIZE]; /* its PDB's GUID, or zeros */
};

struct type_definition {
	const struct known_assembly *assembly; /* NULL if there is none */
	uint32_t row;
};

struct assemblies {
	struct intern_table folders; /* searched in order */
	struct hash_map files;       /* by path; NULL if it is no assembly */
	struct hash_map types;       /* by dotted name -> an index into `definitions` */
	VECTOR(struct type_definition) definitions;
	bool has_read_folders;
};

void assemblies_deinit(struct assemblies *set);
struct error *assemblies_add_folder(struct assemblies *set, const char *path, size_t length);

/*
 * At that path or else by its file name in the folders. Sets NULL if neither has that build, and
 * `is_rebuilt` if one has another.
 */
struct error *assemblies_open(struct assemblies *set, const char *path,
			      const uint8_t build[CLR_GUID_SIZE], const struct known_assembly **out,
			      bool *is_rebuilt);
/* Opens every .dll in the folders, and indexes the types of all that are open. Only once. */
struct error *assemblies_read_folders(struct assemblies *set);
/*
 * After that. `name` has dots or pluses between its parts, which may have their arities. `arity`
 * counts those of enclosing types too. A name that two assemblies define has no definition.
 */
struct type_definition assemblies_find_type(const struct assemblies *set, const char *name,
					    size_t length, uint32_t arity);

uint32_t type_definition_arity(struct type_definition type);
/* Whether a type has this namespace and name. */
bool type_is_named(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		   const char *space, const char *name);
