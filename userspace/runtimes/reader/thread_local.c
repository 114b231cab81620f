#include "runtimes/reader/thread_local.h"

#include "common/arch.h"
#include "runtimes/reader/c_library.h"

#define GLIBC_KEYS 1024
#define GLIBC_BLOCK_BITS 5 /* it keeps keys in blocks of 32 */
#define MUSL_KEYS 128
#define ARM64_CONTROL_BLOCK 16
/* A descriptor's argument is an offset if it is this close to 0, and else a pointer. */
#define MAX_STATIC_OFFSET (1 << 22)

static const uint32_t relocation_types[][DESCRIPTOR + 1] = {
	[ARCH_X86_64] = { 0, R_X86_64_TPOFF64, R_X86_64_DTPMOD64, R_X86_64_TLSDESC },
	[ARCH_ARM64] = { 0, R_AARCH64_TLS_TPREL, R_AARCH64_TLS_DTPMOD, R_AARCH64_TLSDESC },
};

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
	return is_executable && block.p_memsz;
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
		if (!image_relocation_of_type(image, relocation_types[ARCH_HOST][model],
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

/* Replaces the module id in `to` with the address of that module's block. */
static void find_module_block(struct walker *walker, const struct c_library *library, uint8_t to)
{
	/* The vector's length comes before its first entry in glibc, and is that entry in musl. */
	int entry_size = library->is_musl ? 8 : 16;

	WALKER_APPEND(
		walker, LOAD64(WALKER_SCRATCH, AT(WALKER_THREAD_POINTER, library->thread_vector)),
		LOAD64(WALKER_OTHER_SCRATCH, AT(WALKER_SCRATCH, library->is_musl ? 0 : -16)),
		IF_BELOW(WALKER_OTHER_SCRATCH, REGISTER(to), DONE),
		MULTIPLY(to, to, VALUE(entry_size)), ADD(to, to, REGISTER(WALKER_SCRATCH)),
		LOAD64(to, AT(to, 0)), IF_EQUAL(to, VALUE(0), DONE), IF_EQUAL(to, VALUE(-1), DONE));
}

static void follow_descriptor(struct walker *walker, const struct c_library *library, uint64_t slot,
			      uint8_t to)
{
	uint32_t is_static = walker_new_label(walker);
	uint32_t found = walker_new_label(walker);

	/* Where the block is not static, the argument points at a module id and an offset. */
	WALKER_APPEND(walker, LOAD64(to, AT(WALKER_BIAS, slot + 8)),
		      SET(WALKER_SCRATCH, AT(to, MAX_STATIC_OFFSET)),
		      IF_BELOW(WALKER_SCRATCH, VALUE(2 * MAX_STATIC_OFFSET), is_static),
		      LOAD64(to, AT(to, 0)));
	find_module_block(walker, library, to);
	WALKER_APPEND(walker, LOAD64(WALKER_SCRATCH, AT(WALKER_BIAS, slot + 8)),
		      LOAD64(WALKER_SCRATCH, AT(WALKER_SCRATCH, 8)),
		      ADD(to, to, REGISTER(WALKER_SCRATCH)), GO_TO(found), LABEL(is_static),
		      ADD(to, to, REGISTER(WALKER_THREAD_POINTER)), LABEL(found));
}

struct target_error *walker_load_thread_local(struct walker *walker, struct memory *memory,
					      const struct thread_local *variable, uint8_t to)
{
	struct c_library library = {};

	if (variable->model == DYNAMIC || variable->model == DESCRIPTOR)
		TRY_TARGET(c_library_find(memory, &library));
	WALKER_APPEND(walker, IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), DONE));
	switch (variable->model) {
	case LOCAL_EXEC:
		WALKER_APPEND(walker, SET(to, REGISTER(WALKER_THREAD_POINTER)));
		break;
	case INITIAL_EXEC:
		WALKER_APPEND(walker, LOAD64(to, AT(WALKER_BIAS, variable->slot)),
			      IF_EQUAL(to, VALUE(0), DONE),
			      ADD(to, to, REGISTER(WALKER_THREAD_POINTER)));
		break;
	case DYNAMIC:
		WALKER_APPEND(walker, LOAD64(to, AT(WALKER_BIAS, variable->slot)),
			      IF_EQUAL(to, VALUE(0), DONE));
		find_module_block(walker, &library, to);
		break;
	case DESCRIPTOR:
		follow_descriptor(walker, &library, variable->slot, to);
		break;
	}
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
