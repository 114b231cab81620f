/* Source lines from a portable PDB (PortablePdb-Metadata.md in dotnet/runtime). */
#pragma once

#include "common/vector.h"
#include "formats/ecma335/metadata.h"
#include "formats/ecma335/pe.h"

#define PDB_ID_SIZE 20
#define PDB_MAX_PATH 1024

/* What an assembly says of its PDB. */
struct pdb_reference {
	uint8_t id[PDB_ID_SIZE];
	char path[PDB_MAX_PATH];     /* where the compiler wrote it */
	struct byte_source embedded; /* empty unless the assembly holds it */
};

/* False if the assembly has no portable PDB. */
bool pdb_find_reference(const struct pe_image *image, struct pdb_reference *out);
/* Replaces the contents of `out` with an embedded PDB of at most `limit` bytes. */
bool pdb_inflate(const struct byte_source *embedded, size_t limit, struct buffer *out);
/* False also if it is the PDB of another build. */
bool pdb_parse(struct metadata *pdb, const struct byte_source *file,
	       const uint8_t id[static PDB_ID_SIZE]);

struct sequence_point {
	uint32_t il_offset;
	uint32_t line;
	uint32_t document;
};

typedef VECTOR(struct sequence_point) sequence_point_vector;

/* Appends the visible points of the method in this row of its assembly, in order of offset. */
bool pdb_read_points(const struct metadata *pdb, uint32_t method, sequence_point_vector *out);
/* Appends the path of a source file, and its NUL. */
bool pdb_read_document(const struct metadata *pdb, uint32_t document, struct buffer *out);
