/*
 * The source lines of a method, from its assembly's portable PDB. That is embedded, or else a file
 * beside the assembly or where the compiler wrote it. Its id must be the one that the assembly has.
 */
#pragma once

#include "formats/ecma335/pdb.h"
#include "runtimes/dotnet/tables/methods.h"

struct method_lines {
	sequence_point_vector points; /* each `document` is a position in `files` */
	struct buffer files;
};

/* `lines` starts zeroed. Call method_lines_deinit() also after a failure. */
bool method_lines_read(struct clr_process *clr, const struct clr_method *method,
		       struct method_lines *lines);
void method_lines_deinit(struct method_lines *lines);
/* The statement that an IL offset belongs to, after a successful read. */
const struct sequence_point *method_lines_find(const struct method_lines *lines,
					       uint32_t il_offset);
