/* Tells from a command's files whether it embeds Mono. A wrong answer costs only runtime events. */
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include "common/text.h"
#include "runtimes/mono/launch/launch.h"

#define MAX_FILES 24
#define MAX_WORDS 512
#define MAX_SCRIPT_SIZE 16384
#define MAX_SEARCHED_BYTES (16 << 20)
#define SHELL_SEPARATORS " \t\r\n;&|()<>\"'`="
/* Every host calls this or mono_jit_init_version(), as an import or through dlsym(). */
#define ENTRY_POINT "mono_jit_init"

struct search {
	const char *path;
	int files_left;
	int words_left;
	size_t bytes_left;
};

static bool file_embeds(struct search *search, const char *path, bool follows_scripts);

static bool sibling_embeds(struct search *search, const char *file, const char *name)
{
	char path[PATH_MAX];

	return snprintf(path, sizeof(path), "%.*s%s", (int)(text_base_name(file) - file), file,
			name) < PATH_MAX &&
	       file_embeds(search, path, false);
}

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

		if (name && sibling_embeds(search, path, name))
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

static bool word_embeds(struct search *search, const char *word, const char *script)
{
	char path[PATH_MAX];

	/* Scripts start their programs as "$(dirname $0)/program" and the like. */
	if (script && strchr(word, '/') && sibling_embeds(search, script, text_base_name(word)))
		return true;
	if (strchr(word, '/'))
		return file_embeds(search, word, true);
	for (const char *folder = search->path; !script && *folder;) {
		int length = strcspn(folder, ":");

		if (snprintf(path, sizeof(path), "%.*s/%s", length, folder, word) < PATH_MAX &&
		    access(path, X_OK) == 0)
			return file_embeds(search, path, true);
		folder += length + (folder[length] == ':');
	}
	return false;
}

/* `script` is the file that the text came from, or NULL. */
static bool text_embeds(struct search *search, const char *text, const char *script)
{
	cleanup_free char *words = strdup(text);

	for (char *rest = words, *word; (word = strsep(&rest, SHELL_SEPARATORS));) {
		if (*word && search->words_left-- > 0 && word_embeds(search, word, script))
			return true;
	}
	return false;
}

static bool file_embeds(struct search *search, const char *path, bool follows_scripts)
{
	struct stat status;
	char script[MAX_SCRIPT_SIZE + 1] = "";

	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || search->files_left-- <= 0)
		return false;

	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0 || read(fd, script, MAX_SCRIPT_SIZE) < 0)
		return false;
	if (text_starts_with(script, "#!"))
		return follows_scripts && text_embeds(search, script, path);

	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	bool embeds = elf && elf_embeds(search, path, elf);

	elf_end(elf);
	return embeds;
}

bool mono_is_embedded_in(char *const *command, const char *path)
{
	struct search search = { path ?: "/bin:/usr/bin", MAX_FILES, MAX_WORDS,
				 MAX_SEARCHED_BYTES };

	elf_version(EV_CURRENT);
	for (char *const *word = command; *word; word++) {
		if (search.words_left-- > 0 && word_embeds(&search, *word, NULL))
			return true;
		if (strpbrk(*word, SHELL_SEPARATORS) && text_embeds(&search, *word, NULL))
			return true;
	}
	return false;
}
