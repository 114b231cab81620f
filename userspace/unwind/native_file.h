/* What the unwinder keeps of an ELF file. It is freed with the file's module. */
#pragma once

#include "common/hash_map.h"
#include "symbolizer/elf/file.h"
#include "unwind/rules.h"

/* A section of code. */
struct code_range {
	uint64_t start;
	uint64_t end;
	bool is_plt;
};

enum table_kind {
	TABLE_EH_FRAME,
	TABLE_DEBUG_FRAME,
	TABLE_DEBUG_FILE, /* the .debug_frame of the separate debug file */
	TABLE_COUNT,
};

struct native_file {
	VECTOR(struct elf_segment)
	segments; /* data too; none if the file is not for the architecture */
	VECTOR(struct code_range) sections;
	uint64_t entry_point;
	struct go_table go;
	bool is_mono_image; /* settled when its .debug_frame is loaded */
	struct lazy_bytes *eh_frame;
	struct lazy_bytes *eh_frame_header;
	struct cfi_table tables[TABLE_COUNT];
	bool is_loaded[TABLE_COUNT];
	uint64_t analysis_busy_until; /* in sample time; runs ahead as pages are analysed */
	struct hash_map analyzed; /* the start of a method, gap or page of a gap -> span_vector */
};

/* NULL if the module is not a readable ELF file. */
struct native_file *native_file_open(const struct code_view *view, struct module *module);
/* Loads the table at first need. It is empty if the file has none. */
const struct cfi_table *native_file_table(struct native_file *file, const struct code_view *view,
					  struct module *module, enum table_kind kind);
