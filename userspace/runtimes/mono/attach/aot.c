#include "runtimes/mono/attach/aot.h"

#include <errno.h>
#include <gelf.h>
#include <sys/stat.h>

#include "common/intern.h"
#include "formats/ecma335/assembly.h"

#define MAX_FILE_SIZE (256 << 20)

struct aot_symbol {
	uint64_t start;
	uint64_t size; /* 0 once it has been given out */
};

struct mono_aot {
	struct mono_assembly *assembly;
	struct intern_table names;
	VECTOR(struct aot_symbol) symbols; /* by the id of the name */
	uint32_t next_method;
	struct buffer name;
	struct buffer mangled;
};

void mono_aot_destroy(struct mono_aot *aot)
{
	if (!aot)
		return;
	mono_assembly_destroy(aot->assembly);
	intern_table_deinit(&aot->names);
	vector_deinit(&aot->symbols);
	buffer_deinit(&aot->name);
	buffer_deinit(&aot->mangled);
	free(aot);
}

static void end_elf(Elf **elf)
{
	elf_end(*elf);
}

/* What to add to a symbol's value for its address in the process. */
static bool find_bias(Elf *elf, const struct mapping_info *mapping, uint64_t *bias)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X)) {
			*bias = mapping->start - mapping->offset + segment.p_offset -
				segment.p_vaddr;
			return true;
		}
	}
	return false;
}

static struct error *read_symbols(struct mono_aot *aot, Elf *elf,
				  const struct mapping_info *mapping)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header = {};
	GElf_Shdr names;
	GElf_Sym symbol;
	uint64_t bias;

	while (header.sh_type != SHT_SYMTAB && (section = elf_nextscn(elf, section)))
		gelf_getshdr(section, &header);

	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;

	/* Compressed names could inflate far beyond the size of the file. */
	if (!data || !find_bias(elf, mapping, &bias) ||
	    !gelf_getshdr(elf_getscn(elf, header.sh_link), &names) ||
	    names.sh_flags & SHF_COMPRESSED)
		return error_create("the image has no symbols");
	for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
		const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
		uint64_t place = symbol.st_value + bias - mapping->start;

		if (!name || GELF_ST_TYPE(symbol.st_info) != STT_FUNC || place >= mapping->size ||
		    symbol.st_size > mapping->size - place)
			continue;

		uint32_t id = intern_string(&aot->names, name);

		TRY_ALLOC(id != INTERN_FAILED &&
			  (id < aot->symbols.count ||
			   vector_push(&aot->symbols, (struct aot_symbol){ symbol.st_value + bias,
									   symbol.st_size })));
	}
	return NULL;
}

struct error *mono_aot_create(const struct mapping_info *mapping, int image_fd, int assembly_fd,
			      struct mono_aot **out)
{
	OWNED(mono_aot) aot = calloc(1, sizeof(*aot));
	struct stat status;

	TRY_ALLOC(aot);
	if (fstat(image_fd, &status) != 0)
		return error_from_errno(errno, "cannot read the image");
	if (status.st_size > MAX_FILE_SIZE)
		return error_create("the image is over 256 MiB");
	elf_version(EV_CURRENT);

	CLEANUP(end_elf) Elf *elf = elf_begin(image_fd, ELF_C_READ, NULL);

	if (!elf)
		return error_create("cannot read the image: %s", elf_errmsg(-1));
	TRY(read_symbols(aot, elf, mapping));
	TRY(mono_assembly_create(assembly_fd, &aot->assembly));
	*out = take(aot);
	return NULL;
}

static bool is_alphanumeric(char letter)
{
	return (letter >= '0' && letter <= '9') ||
	       ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
}

static void mangle(const char *name, struct buffer *out)
{
	out->size = 0;
	for (const char *at = name; *at; at++) {
		if (strncmp(at, " ()", 3) == 0) {
			at += 2;
		} else if (strncmp(at, ", ", 2) == 0) {
			buffer_u8(out, '_');
			at++;
		} else if (!strchr("()>", *at)) {
			buffer_u8(out, is_alphanumeric(*at) ? *at : '_');
		}
	}
}

static struct aot_symbol *find_symbol(struct mono_aot *aot, const struct buffer *name)
{
	uint32_t id =
		name->failed ? INTERN_FAILED : intern_find(&aot->names, name->data, name->size);

	return id == INTERN_FAILED ? NULL : &aot->symbols.items[id];
}

bool mono_aot_next(struct mono_aot *aot, struct code_info *code)
{
	while (aot->next_method < mono_assembly_method_count(aot->assembly)) {
		if (!mono_assembly_name_method(aot->assembly, aot->next_method++, &aot->name))
			continue;
		mangle((char *)aot->name.data, &aot->mangled);

		struct aot_symbol *symbol = find_symbol(aot, &aot->mangled);

		/* Of methods that mangle alike, Mono numbers the later, and we cannot tell which.
		 */
		buffer_append(&aot->mangled, "_0", 2);
		if (!symbol || !symbol->size || find_symbol(aot, &aot->mangled))
			continue;
		*code = (struct code_info){
			.start = symbol->start,
			.size = symbol->size,
			.name = (char *)aot->name.data,
		};
		symbol->size = 0;
		return true;
	}
	return false;
}
