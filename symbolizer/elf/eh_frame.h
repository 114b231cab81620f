/* Where functions start and end, by their unwind entries, which survive stripping. */
#pragma once

#include "symbolizer/elf/file.h"

/* The functions of a file that has no .eh_frame_hdr, as a static program. Zeroed, it is unread. */
struct eh_frame_index {
	bool is_read;
	VECTOR(struct extent) functions;
};

void eh_frame_index_deinit(struct eh_frame_index *index);

/* The function that holds a link-time address. */
bool eh_frame_find_function(const struct elf_file *file, struct eh_frame_index *index,
			    uint64_t address, struct extent *out);
/* The first address at or above `address` where .eh_frame_hdr starts one, or UINT64_MAX. */
uint64_t eh_frame_next_function(const struct elf_file *file, uint64_t address);
