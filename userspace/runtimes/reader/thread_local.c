#include "runtimes/reader/thread_local.h"

#include "common/arch.h"

#define GLIBC_KEYS 1024
#define GLIBC_BLOCK_BITS 5 /* it keeps keys in blocks of 32 */
#define MUSL_KEYS 128
#define MAX_DYNAMIC_ENTRIES 256
#define ARM64_CONTROL_BLOCK 16
/* A descriptor's argument is an offset if it is this close to 0, and else a pointer. */
#define MAX_STATIC_OFFSET (1 << 22)

static const uint32_t relocation_types[][DESCRIPTOR + 1] = {
	[ARCH_X86_64] = { 0, R_X86_64_TPOFF64, R_X86_64_DTPMOD64, R_X86_64_TLSDESC },
	[ARCH_ARM64] = { 0, R_AARCH64_TLS_TPREL, R_AARCH64_TLS_DTPMOD, R_AARCH64_TLSDESC },
};

/* Only this flag tells a static one from a library. */
static bool is_position_independent_executable(const struct elf_file *file)
{
	Elf64_Dyn entries[MAX_DYNAMIC_ENTRIES] = {};
	GElf_Shdr section;

	if (elf_file_section_of_type(file, SHT_DYNAMIC, &section))
		elf_file_read(file, section.sh_offset, entries,
			      min_u64(section.sh_size, sizeof(entries)));
	for (size_t i = 0; i < ARRAY_SIZE(entries) && entries[i].d_tag; i++) {
		if (entries[i].d_tag == DT_FLAGS_1)
			return entries[i].d_un.d_val & DF_1_PIE;
	}
	return false;
}

/* Where the image's block lies from the thread pointer. False unless it is an executable. */
static bool find_executable_block(const struct runtime_image *image, uint64_t *start,
				  uint64_t *size)
{
	GElf_Phdr segment;
	GElf_Phdr block = {};
	bool is_executable = image->file->header.e_type == ET_EXEC;

	for (int i = 0; gelf_getphdr(image->file->elf, i, &segment); i++) {
		is_executable |= segment.p_type == PT_INTERP;
		block = segment.p_type == PT_TLS ? segment : block;
	}
	uint64_t alignment = max_u64(block.p_align, 1);

	*size = block.p_memsz;
	*start = ARCH_HOST == ARCH_ARM64
			 ? align_up(ARM64_CONTROL_BLOCK, alignment)
			 : block.p_vaddr - align_up(block.p_vaddr + block.p_memsz, alignment);
	return block.p_memsz && (is_executable || is_position_independent_executable(image->file));
}

bool thread_local_from_export(const struct runtime_image *image, const char *name,
			      struct thread_local *out)
{
	struct relocation relocation;
	Elf64_Sym symbol;
	uint64_t start;
	uint64_t size;

	if (!elf_file_export(image->file, name, &symbol) ||
	    ELF64_ST_TYPE(symbol.st_info) != STT_TLS)
		return false;
	/* The way to any variable of a library leads to all the others. */
	for (enum thread_local_model model = INITIAL_EXEC; model <= DESCRIPTOR; model++) {
		if (!image_relocation_of_type(image, relocation_types[ARCH_HOST][model], 0,
					      &relocation))
			continue;
		*out = (struct thread_local){ model, relocation.address - image->bias,
					      symbol.st_value -
						      (model == DYNAMIC ? 0 : relocation.value) };
		return true;
	}
	if (!find_executable_block(image, &start, &size))
		return false;
	*out = (struct thread_local){ LOCAL_EXEC, 0, start + symbol.st_value };
	return true;
}

bool thread_local_from_name(const struct runtime_image *image, const char *name,
			    struct thread_local *out)
{
	struct relocation relocation;
	Elf64_Sym symbol;
	uint64_t start;
	uint64_t size;
	uint32_t index = elf_file_find_thread_local(image->file, SHT_DYNSYM, name, &symbol);

	for (enum thread_local_model model = INITIAL_EXEC; index && model <= DESCRIPTOR; model++) {
		if (!image_relocation_of_type(image, relocation_types[ARCH_HOST][model], index,
					      &relocation))
			continue;
		*out = (struct thread_local){ model == DYNAMIC ? DYNAMIC_PAIR : model,
					      relocation.address - image->bias };
		return true;
	}
	if (index)
		return thread_local_from_export(image, name, out);
	if (!image->file->elf || !find_executable_block(image, &start, &size) ||
	    !elf_file_find_thread_local(image->file, SHT_SYMTAB, name, &symbol) ||
	    symbol.st_shndx == SHN_UNDEF)
		return false;
	*out = (struct thread_local){ LOCAL_EXEC, 0, start + symbol.st_value };
	return true;
}

static bool resolve_slot(const struct runtime_image *image, const struct reference *reference,
			 struct thread_local *out)
{
	struct relocation relocation;

	if (!image_relocation_at(image, reference->slot, &relocation) || relocation.is_foreign)
		return false;
	*out = (struct thread_local){ INITIAL_EXEC, reference->slot - image->bias,
				      reference->offset };
	while (out->model < DESCRIPTOR &&
	       relocation_types[ARCH_HOST][out->model] != relocation.type)
		out->model++;
	if (relocation_types[ARCH_HOST][out->model] != relocation.type ||
	    reference->is_call_result != (out->model != INITIAL_EXEC))
		return false;
	if (out->model != DYNAMIC)
		return true;
	/* The offset follows the module id. It has a relocation only if the variable is exported.
	 */
	if (!image_relocation_at(image, reference->slot + 8, &relocation) &&
	    !image_read(image, reference->slot + 8, &relocation.value, sizeof(relocation.value)))
		return false;
	out->offset += relocation.value;
	return true;
}

bool thread_local_from_function(const struct runtime_image *image, const char *function,
				struct thread_local *out)
{
	struct references references;
	uint64_t start;
	uint64_t size;
	bool is_executable = find_executable_block(image, &start, &size);

	image_scan_function(image, function, &references);
	for (size_t i = 0; i < references.count; i++) {
		const struct reference *reference = &references.items[i];

		if (!reference->is_accessed ||
		    !(reference->has_thread_pointer || reference->is_call_result))
			continue;
		*out = (struct thread_local){ LOCAL_EXEC, 0, reference->offset };
		if (reference->slot ? resolve_slot(image, reference, out)
				    : is_executable && reference->offset - start < size)
			return true;
	}
	return false;
}

#define LOAD_WORD(to, base, offset) TRY_LOAD(8, to, AT(base, offset), exits.unreadable)

/* Replaces the module id in `to` with the address of that module's block. */
static void find_module_block(struct walker *walker, const struct c_library *library, uint8_t to,
			      struct thread_local_exits exits)
{
	/* The vector's length comes before its first entry in glibc, and is that entry in musl. */
	int entry_size = library->is_musl ? 8 : 16;

	WALKER_APPEND(walker,
		      LOAD_WORD(WALKER_SCRATCH, WALKER_THREAD_POINTER, library->thread_vector),
		      LOAD_WORD(WALKER_OTHER_SCRATCH, WALKER_SCRATCH, library->is_musl ? 0 : -16),
		      IF_BELOW(WALKER_OTHER_SCRATCH, REGISTER(to), exits.absent),
		      MULTIPLY(to, to, VALUE(entry_size)), ADD(to, to, REGISTER(WALKER_SCRATCH)),
		      LOAD_WORD(to, to, 0), IF_EQUAL(to, VALUE(0), exits.absent),
		      IF_EQUAL(to, VALUE(-1), exits.absent));
}

static void follow_descriptor(struct walker *walker, const struct c_library *library, uint64_t slot,
			      uint8_t to, struct thread_local_exits exits)
{
	uint32_t is_static = walker_new_label(walker);
	uint32_t found = walker_new_label(walker);

	/* Its function is 0 until the loader has filled it in. */
	WALKER_APPEND(walker, LOAD_WORD(to, WALKER_BIAS, slot),
		      IF_EQUAL(to, VALUE(0), exits.absent));
	/* Where the block is not static, the argument points at a module id and an offset. */
	WALKER_APPEND(walker, LOAD_WORD(to, WALKER_BIAS, slot + 8),
		      SET(WALKER_SCRATCH, AT(to, MAX_STATIC_OFFSET)),
		      IF_BELOW(WALKER_SCRATCH, VALUE(2 * MAX_STATIC_OFFSET), is_static),
		      LOAD_WORD(to, to, 0));
	find_module_block(walker, library, to, exits);
	WALKER_APPEND(walker, LOAD_WORD(WALKER_SCRATCH, WALKER_BIAS, slot + 8),
		      LOAD_WORD(WALKER_SCRATCH, WALKER_SCRATCH, 8),
		      ADD(to, to, REGISTER(WALKER_SCRATCH)), GO_TO(found), LABEL(is_static),
		      ADD(to, to, REGISTER(WALKER_THREAD_POINTER)), LABEL(found));
}

void walker_locate_thread_local(struct walker *walker, const struct c_library *library,
				const struct thread_local *variable, uint8_t to,
				struct thread_local_exits exits)
{
	WALKER_APPEND(walker, IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), exits.absent));
	switch (variable->model) {
	case LOCAL_EXEC:
		WALKER_APPEND(walker, SET(to, REGISTER(WALKER_THREAD_POINTER)));
		break;
	case INITIAL_EXEC:
		WALKER_APPEND(walker, LOAD_WORD(to, WALKER_BIAS, variable->slot),
			      IF_EQUAL(to, VALUE(0), exits.absent),
			      ADD(to, to, REGISTER(WALKER_THREAD_POINTER)));
		break;
	case DYNAMIC:
	case DYNAMIC_PAIR:
		WALKER_APPEND(walker, LOAD_WORD(to, WALKER_BIAS, variable->slot),
			      IF_EQUAL(to, VALUE(0), exits.absent));
		find_module_block(walker, library, to, exits);
		break;
	case DESCRIPTOR:
		follow_descriptor(walker, library, variable->slot, to, exits);
		break;
	}
	if (variable->model == DYNAMIC_PAIR)
		WALKER_APPEND(walker, LOAD_WORD(WALKER_SCRATCH, WALKER_BIAS, variable->slot + 8),
			      ADD(to, to, REGISTER(WALKER_SCRATCH)));
}

struct target_error *walker_load_thread_local(struct walker *walker, struct memory *memory,
					      const struct thread_local *variable, uint8_t to)
{
	struct c_library library = {};

	if (thread_local_needs_c_library(variable))
		TRY_TARGET(c_library_find(memory, &library));
	walker_locate_thread_local(walker, &library, variable, to,
				   (struct thread_local_exits){ DONE, FAIL });
	WALKER_APPEND(walker, LOAD64(to, AT(to, variable->offset)));
	return NULL;
}

struct target_error *walker_load_pthread_key(struct walker *walker, struct memory *memory,
					     uint8_t key)
{
	struct c_library library;

	TRY_TARGET(c_library_find(memory, &library));
	WALKER_APPEND(walker, IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), DONE),
		      SET(WALKER_SCRATCH, VALUE((library.is_musl ? MUSL_KEYS : GLIBC_KEYS) - 1)),
		      IF_BELOW(WALKER_SCRATCH, REGISTER(key), DONE));
	if (library.is_musl) {
		WALKER_APPEND(walker,
			      LOAD64(WALKER_SCRATCH, AT(WALKER_THREAD_POINTER, library.key_table)),
			      MULTIPLY(key, key, VALUE(8)));
	} else {
		/* Each key has a sequence number, and then its value. */
		WALKER_APPEND(walker, SHIFT_RIGHT(WALKER_SCRATCH, key, VALUE(GLIBC_BLOCK_BITS)),
			      MULTIPLY(WALKER_SCRATCH, WALKER_SCRATCH, VALUE(8)),
			      ADD(WALKER_SCRATCH, WALKER_SCRATCH, REGISTER(WALKER_THREAD_POINTER)),
			      LOAD64(WALKER_SCRATCH, AT(WALKER_SCRATCH, library.key_table)),
			      AND(key, key, VALUE((1 << GLIBC_BLOCK_BITS) - 1)),
			      MULTIPLY(key, key, VALUE(16)), ADD(key, key, VALUE(8)));
	}
	WALKER_APPEND(walker, IF_EQUAL(WALKER_SCRATCH, VALUE(0), DONE),
		      ADD(key, key, REGISTER(WALKER_SCRATCH)), LOAD64(key, AT(key, 0)));
	return NULL;
}

bool walker_load_export_address(struct walker *walker, const struct runtime_image *image,
				const char *name, uint8_t to)
{
	struct extent variable = image_export(image, name);
	uint64_t slot = image_export_slot(image, name);

	if (slot)
		WALKER_APPEND(walker, LOAD64(to, IN_IMAGE(image, slot)),
			      IF_EQUAL(to, VALUE(0), DONE));
	else if (variable.end)
		WALKER_APPEND(walker, SET(to, IN_IMAGE(image, variable.start)));
	return variable.end;
}
