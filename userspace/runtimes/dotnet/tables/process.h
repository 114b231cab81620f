/* One process's CoreCLR, and what is remembered of it. All of that counts against its share. */
#pragma once

#include "formats/ecma335/byte_source.h"
#include "runtimes/dotnet/tables/layout.h"
#include "target/memory.h"

/* With write-xor-execute on, all generated code lies in this memfd. */
#define CODE_HEAP_NAME "memfd:doublemapper"

struct mapped_file {
	uint64_t start;
	uint64_t end;
	size_t path; /* a position in `paths` */
};

/* A copy of part of /proc/PID/maps. */
struct mapping_list {
	VECTOR(struct mapped_file) mappings;
	struct buffer paths;
	uint64_t time;
};

struct clr_process {
	struct clr_layout layout;
	uint64_t globals; /* the table of their addresses that debuggers use */
	uint64_t range_map;
	struct memory *memory; /* for the length of one call of the reader */
	struct memory
		settled; /* keeps pages, so it serves only for images that are never unloaded */
	struct hash_map modules;
	size_t held_size;
	struct mapping_list files;
	struct mapping_list code;
};

/* The bytes at an address. They can be read while the process lives, or else during this call. */
struct byte_source clr_bytes(struct clr_process *clr, uint64_t address, uint64_t size,
			     bool is_permanent);
/* False if the process may not hold that much more. */
bool clr_hold_memory(struct clr_process *clr, size_t size);
/* The file that is mapped at an address, in a list no older than `time`. "" if there is none. */
const char *clr_mapped_path(struct clr_process *clr, uint64_t address, uint64_t time);
/* The start of the executable mapping of the runtime's memfd at an address, likewise, or 0. */
uint64_t clr_own_code_start(struct clr_process *clr, uint64_t address, uint64_t time);
/* Frees all but the modules. */
void clr_process_deinit(struct clr_process *clr);
