/* The metadata of the modules that a runtime has loaded, read from its memory. */
#pragma once

#include "formats/ecma335/metadata.h"
#include "formats/ecma335/pe.h"
#include "runtimes/dotnet/tables/process.h"

struct clr_module {
	struct metadata metadata;
	struct pe_image image; /* empty for one that was emitted at run time */
	bool is_remembered;
	/* lines.c fills in the rest. */
	bool lacks_pdb;
	uint64_t pdb_time; /* when it was first looked for */
	struct buffer embedded_pdb;
};

/*
 * NULL if no sound module is at `address`. One that can change or be unloaded is put in `scratch`,
 * and holds only for this call of the reader.
 */
struct clr_module *clr_module_open(struct clr_process *clr, uint64_t address, bool is_permanent,
				   struct clr_module *scratch);
void clr_forget_modules(struct clr_process *clr);
