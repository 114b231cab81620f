/* Tells from a command's files whether it embeds Mono. A wrong answer costs only runtime events. */
#include <fcntl.h>
#include <gelf.h>

#include "runtimes/command_programs.h"
#include "runtimes/mono/launch/launch.h"

#define MAX_FILES 28
#define MAX_SEARCHED_BYTES (16 << 20)
/* Every host calls this or mono_jit_init_version(), as an import or through dlsym(). */
#define ENTRY_POINT "mono_jit_init"

struct search {
	struct program_visitor visitor;
	size_t bytes_left;
};

/* A game's executable is often a stub, with the engine in a library beside it. */
static bool dependency_embeds(struct search *search, const char *path, Elf *elf, Elf_Scn *section,
			      size_t strings)
{
	Elf_Data *data = elf_getdata(section, NULL);
	GElf_Dyn entry;

	for (int i = 0; data && gelf_getdyn(data, i, &entry); i++) {
		const char *name = entry.d_tag == DT_NEEDED
					   ? elf_strptr(elf, strings, entry.d_un.d_val)
					   : NULL;

		if (name && command_visit_sibling(path, name, &search->visitor))
			return true;
	}
	return false;
}

static bool section_holds(struct search *search, Elf_Scn *section, const char *text)
{
	Elf_Data *data = elf_rawdata(section, NULL);
	size_t size = data && data->d_buf ? min_u64(data->d_size, search->bytes_left) : 0;

	search->bytes_left -= size;
	return size && memmem(data->d_buf, size, text, strlen(text));
}

static bool elf_embeds(struct search *search, const char *path, Elf *elf)
{
	bool mentions_mono = false;
	size_t names;

	if (gelf_getclass(elf) != ELFCLASS64 || elf_getshdrstrndx(elf, &names) != 0)
		return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;

		if (!name)
			continue;
		if (strcmp(name, ".dynstr") == 0) {
			/* The mono program reads its options, and ASan must be loaded first. */
			if (section_holds(search, section, "mono_parse_env_options") ||
			    section_holds(search, section, "libasan.so"))
				return false;
			mentions_mono |= section_holds(search, section, ENTRY_POINT);
		} else if (strcmp(name, ".rodata") == 0) {
			mentions_mono |= section_holds(search, section, ENTRY_POINT);
		} else if (header.sh_type == SHT_DYNAMIC) {
			mentions_mono |=
				dependency_embeds(search, path, elf, section, header.sh_link);
		}
	}
	return mentions_mono;
}

static bool file_embeds(struct program_visitor *visitor, const char *path)
{
	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	bool embeds = elf && elf_embeds(container_of(visitor, struct search, visitor), path, elf);

	elf_end(elf);
	return embeds;
}

bool mono_is_embedded_in(char *const *command, const char *path)
{
	struct search search = { { file_embeds, .files_left = MAX_FILES }, MAX_SEARCHED_BYTES };

	elf_version(EV_CURRENT);
	return command_visit_programs(command, path, &search.visitor);
}
