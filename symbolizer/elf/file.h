/*
 * An open file of code. It is read and never mapped, so it costs no resident pages, and a file that
 * shrinks under us gives failed reads rather than SIGBUS.
 */
#pragma once

#include <gelf.h>
#include <sys/stat.h>

#include "common/buffer.h"
#include "common/cleanup.h"
#include "common/vector.h"
#include "symbolizer/code.h"
#include "target/allowance.h"

/* How many times its own size .gnu_debugdata may inflate to. */
#define MINI_DEBUG_RATIO 32

/* The link-time addresses that a function covers. */
struct extent {
	uint64_t start;
	uint64_t end;
};

struct elf_segment {
	uint64_t offset;
	uint64_t address;
	uint64_t size;
};

struct elf_file {
	int fd;               /* -1 for an image in memory */
	struct stat status;   /* when it was opened */
	struct stat original; /* the same, unless `fd` is a copy */
	struct share share;
	struct buffer image; /* the bytes, if there is no descriptor */
	Elf *elf;            /* NULL if it is not ELF, such as a ReadyToRun DLL */
	GElf_Ehdr header;
	struct build_id build_id;
	VECTOR(struct elf_segment) segments; /* those that hold code */
};

/* These take over their argument. NULL if it is -1 or failed, or if memory ran out. */
struct elf_file *elf_file_from_fd(int fd);
struct elf_file *elf_file_from_image(struct buffer *image);
/* NULL, with errno set, unless there is a regular file at `path`. May block. */
struct elf_file *elf_file_open(const char *path);
void elf_file_destroy(struct elf_file *file);
DEFINE_OWNED(elf_file)

/*
 * Reserves memory for the tables that will be loaded from the file, until it is destroyed. A table
 * that does not fit the allowance or `room`, or needs over 1 GiB, counts as absent from then on.
 * Returns the name of one such, or NULL. `allowance` may be NULL.
 */
const char *elf_file_admit(struct elf_file *file, struct allowance *allowance, size_t room);
/* A second handle, whose loaded sections its caller can change and free with elf_end(). */
Elf *elf_file_begin(const struct elf_file *file);
/* Whether its contents may differ from when it was opened. */
bool elf_file_has_changed(const struct elf_file *file);
/* Returns how many bytes it read. */
size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t size);

/* The first section of this name or type that has contents. `file` may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
Elf_Scn *elf_file_section_of_type(const struct elf_file *file, uint32_t type, GElf_Shdr *header);
/* Replaces `out` with a section's raw bytes. False if it is absent, cut off or above `limit`. */
bool elf_file_read_section(const struct elf_file *file, const char *name, size_t limit,
			   struct buffer *out);
/* The memory that loading a section takes: for a compressed one, both forms. */
uint64_t elf_file_section_size(const struct elf_file *file, const char *name,
			       const GElf_Shdr *header);
/* Whether a quick comparison shows other code, unwind rules or names. A stripped copy does not. */
bool elf_files_differ(const struct elf_file *a, const struct elf_file *b);
bool elf_file_has_dwarf(const struct elf_file *file);

/* The link-time address of the code at a file offset. */
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address);
/* The other way round. */
bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset);
