#include "events/trace/probe.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>

#include "bpf/abi/sampler.h"
#include "common/arch.h"
#include "common/suggestion.h"
#include "common/text.h"
#include "events/trace/markers.h"
#include "stream/trace_format.h"
#include "symbolizer/elf/defined.h"
#include "symbolizer/elf/demangle.h"

#define MAX_PLACES 256
#define MAX_LISTED 5

static const char *const kind_names[PROBE_KIND_COUNT] = { "",     "uprobe", "uretprobe",
							  "usdt", "kprobe", "kretprobe" };

struct search {
	enum probe_kind kind;
	const char *wanted; /* a glob */
	const char *path;
	const struct elf_file *file;
	probe_place_vector *places;
	struct suggestion suggestion;
	struct intern_table similar; /* the first names that hold the wanted one */
	struct buffer demangled;
	bool has_indirect;
	struct error *error;
};

static void search_deinit(struct search *search)
{
	intern_table_deinit(&search->similar);
	buffer_deinit(&search->demangled);
}

enum probe_kind probe_kind_of(const char *text)
{
	for (enum probe_kind kind = PROBE_KIND_USER; kind < PROBE_KIND_COUNT; kind++) {
		if (text_starts_with(text, kind_names[kind]) &&
		    text[strlen(kind_names[kind])] == ':')
			return kind;
	}
	return PROBE_KIND_NONE;
}

const char *probe_kind_name(enum probe_kind kind)
{
	return kind_names[kind];
}

size_t probe_prefix_length(const char *text)
{
	enum probe_kind kind = probe_kind_of(text);
	size_t length = kind ? strlen(kind_names[kind]) + 1 : 0;

	return kind && !probe_is_in_kernel(kind) ? length + strcspn(text + length, ":") : length;
}

static bool is_wanted(struct search *search, const char *name)
{
	if (strcmp(search->wanted, name) == 0 || fnmatch(search->wanted, name, 0) == 0)
		return true;
	suggestion_consider(&search->suggestion, name);
	if (search->similar.values.count < MAX_LISTED && strcasestr(name, search->wanted))
		intern_string(&search->similar, name);
	return false;
}

static struct error *add_place(struct search *search, struct probe_place place)
{
	vector_for_each(known, search->places) {
		if (known->target == place.target && known->offset == place.offset)
			return NULL;
	}
	if (search->places->count == MAX_PLACES)
		return error_create("it matches more than %d places", MAX_PLACES);
	TRY_ALLOC(place.target && vector_push(search->places, place));
	return NULL;
}

static struct error *add_function(struct search *search, const char *target, uint64_t offset)
{
	static const uint8_t arguments[] = { REGISTER_ARGUMENT_1, REGISTER_ARGUMENT_2,
					     REGISTER_ARGUMENT_3, REGISTER_ARGUMENT_4,
					     REGISTER_ARGUMENT_5, REGISTER_ARGUMENT_6 };
	struct probe_place place = { target, offset };
	bool is_return = probe_is_return(search->kind);

	for (size_t i = 0; i < (is_return ? 2 : ARRAY_SIZE(arguments)); i++) {
		place.arguments[i] =
			(struct trace_argument){ .word = is_return ? REGISTER_RESULT : arguments[i],
						 .size = is_return && i ? -4 : -8 };
		place.known |= 1U << i;
	}
	return add_place(search, place);
}

static void consider_symbol(void *context, const struct defined_symbol *symbol)
{
	struct search *search = context;
	uint64_t offset;

	/* A part that the compiler split off is entered by a jump, in the middle of a call. */
	if (search->error || (symbol->type != STT_FUNC && symbol->type != STT_GNU_IFUNC) ||
	    strstr(symbol->name, ".cold"))
		return;
	search->demangled.size = 0;
	demangle(&search->demangled, symbol->name);
	if (strcmp(search->wanted, symbol->name) != 0 &&
	    (search->demangled.failed || !is_wanted(search, (const char *)search->demangled.data)))
		return;
	if (symbol->type == STT_GNU_IFUNC)
		search->has_indirect = true;
	else if (elf_file_offset(search->file, symbol->address, &offset))
		search->error = add_function(search, search->path, offset);
}

static struct error *consider_marker(const struct marker *marker, void *context)
{
	struct search *search = context;
	struct probe_place place = { search->path, marker->offset, marker->semaphore,
				     marker->known };

	memcpy(place.arguments, marker->arguments, sizeof(place.arguments));
	return is_wanted(search,
			 strchr(search->wanted, ':') ? marker->name : strchr(marker->name, ':') + 1)
		       ? add_place(search, place)
		       : NULL;
}

static struct elf_file *open_debug_file(const struct build_id *id)
{
	CLEANUP(buffer_deinit) struct buffer path = {};

	buffer_printf(&path, "/usr/lib/debug/.build-id/");
	for (size_t i = 0; i < id->size; i++)
		buffer_printf(&path, i ? "%02x" : "%02x/", id->bytes[i]);
	buffer_printf(&path, ".debug");
	return path.failed ? NULL : elf_file_open((const char *)path.data);
}

/* A bare name is a file here, a program in PATH, or one of the system's libraries: "libc". */
static void locate_file(const char *name, char path[static PATH_MAX])
{
	CLEANUP(globfree) glob_t found = {};

	snprintf(path, PATH_MAX, "%s", name);
	if (strchr(name, '/') || access(name, F_OK) == 0)
		return;
	for (const char *rest = getenv("PATH") ?: ""; *rest; rest += *rest == ':') {
		int length = strcspn(rest, ":");

		snprintf(path, PATH_MAX, "%.*s/%s", length, rest, name);
		if (access(path, X_OK) == 0)
			return;
		rest += length;
	}
	snprintf(path, PATH_MAX, "{,/usr}/{lib/%s-linux-gnu,lib64,lib}/%s{.so.*,}",
		 ARCH_HOST == ARCH_ARM64 ? "aarch64" : "x86_64", name);
	snprintf(path, PATH_MAX, "%s",
		 glob(path, GLOB_BRACE, NULL, &found) ? name : found.gl_pathv[0]);
}

static struct error *search_file(struct search *search, const char *name,
				 struct intern_table *strings)
{
	char path[PATH_MAX];
	GElf_Shdr header;

	elf_version(EV_CURRENT);
	locate_file(name, path);
	OWNED(elf_file) file = elf_file_open(path);

	if (!file)
		return error_create("cannot read %s: %s", name, strerror(errno));
	if (!file->elf || file->header.e_ident[EI_CLASS] != ELFCLASS64)
		return error_create("%s is not a 64-bit ELF file", path);
	if (probe_is_return(search->kind) && elf_file_section(file, ".go.buildinfo", &header))
		return error_create(
			"a return probe would crash a Go program, which moves its stacks");
	TRY_ALLOC(search->path = intern_copy(strings, path));
	if (search->kind == PROBE_KIND_MARKER)
		return markers_visit(file, consider_marker, search);
	OWNED(elf_file) debug = open_debug_file(&file->build_id);

	search->file = file;
	elf_file_visit_symbols(file, consider_symbol, search);
	elf_file_visit_symbols(debug, consider_symbol, search);
	search->file = NULL;
	/* An older version of it may be an ordinary function, which hardly anything calls. */
	if (!search->error && search->has_indirect && !strpbrk(search->wanted, "*?["))
		return error_create(
			"the loader chooses among several versions of %s; probe '__%s_*'",
			search->wanted, search->wanted);
	return search->error;
}

static struct error *search_kernel(struct search *search, struct intern_table *strings)
{
	cleanup_file FILE *symbols = fopen("/proc/kallsyms", "re");
	char name[512];
	char type;

	if (!symbols)
		return error_from_errno(errno, "cannot read /proc/kallsyms");
	while (fscanf(symbols, "%*s %c %511s%*[^\n]", &type, name) == 2) {
		if (tolower(type) == 't' && !strstr(name, ".cold") &&
		    !text_starts_with(name, "__pfx_") && is_wanted(search, name))
			TRY(add_function(search, intern_copy(strings, name), 0));
	}
	return NULL;
}

static struct error *explain_absence(const struct search *search)
{
	CLEANUP(buffer_deinit) struct buffer others = {};
	bool is_marker = search->kind == PROBE_KIND_MARKER;

	vector_for_each(name, &search->similar.values)
		buffer_printf(&others, "%s%s", others.size ? ", " : "it has ",
			      (const char *)name->data);
	if (!others.size)
		buffer_printf(&others, "%s",
			      is_marker ? "'readelf -n' lists them"
					: "it may have been inlined or stripped");
	TRY_ALLOC(!others.failed);
	return suggestion_append(&search->suggestion,
				 error_create("%s has no %s '%s'", search->path ?: "the kernel",
					      is_marker ? "marker" : "function", search->wanted),
				 (const char *)others.data);
}

struct error *probe_find_places(const char *name, struct intern_table *strings,
				probe_place_vector *places)
{
	enum probe_kind kind = probe_kind_of(name);
	const char *path = name + strlen(kind_names[kind]) + 1;
	const char *rest = name + probe_prefix_length(name);
	const char *wanted = rest + (*rest == ':');
	CLEANUP(search_deinit)
	struct search search = { kind, wanted, .places = places, .suggestion.word = wanted };
	cleanup_free char *file = strndup(path, rest - path);

	TRY_ALLOC(file);
	if (!*wanted)
		return error_create("write %s:%s", kind_names[kind],
				    probe_is_in_kernel(kind)    ? "FUNCTION"
				    : kind == PROBE_KIND_MARKER ? "PATH:PROVIDER:NAME"
								: "PATH:FUNCTION");
	TRY(probe_is_in_kernel(kind) ? search_kernel(&search, strings)
				     : search_file(&search, file, strings));
	return places->count ? NULL : explain_absence(&search);
}

void probe_write_format(const char *name, uint16_t id, const probe_place_vector *places,
			struct buffer *format)
{
	CLEANUP(buffer_deinit) struct buffer values = {};
	CLEANUP(buffer_deinit) struct buffer text = {};
	unsigned int known = UINT16_MAX;

	vector_for_each(place, places)
		known &= place->known;
	buffer_printf(format, "name: p");
	for (const char *next = name + probe_prefix_length(name); *next; next++)
		buffer_printf(format, "%c", isalnum((unsigned char)*next) ? *next : '_');
	buffer_printf(format,
		      "\nID: %u\nformat:\n"
		      "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
		      "\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"
		      "\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n"
		      "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
		      "\tfield:void * __probe_ip;\toffset:8;\tsize:8;\tsigned:0;\n",
		      id);
	buffer_printf(&text, "(%%lx)");
	buffer_printf(&values, "REC->__probe_ip");
	for (unsigned int i = 0; i < TRACE_ARGUMENTS; i++) {
		bool is_signed = places->items[0].arguments[i].size < 0;
		char field[16];

		if (!(known >> i & 1))
			continue;
		if (probe_is_return(probe_kind_of(name)))
			snprintf(field, sizeof(field), "%s", i ? "retval_int" : "retval");
		else
			snprintf(field, sizeof(field), "arg%u", i + 1);
		buffer_printf(format, "\tfield:%c64 %s;\toffset:%u;\tsize:8;\tsigned:%d;\n",
			      is_signed ? 's' : 'u', field, TRACE_COMMON_SIZE + 8 * (i + 1),
			      is_signed);
		buffer_printf(&text, " %s=%%ll%c", field, is_signed ? 'd' : 'u');
		buffer_printf(&values, ", REC->%s", field);
	}
	format->failed |= text.failed || values.failed;
	if (!format->failed)
		buffer_printf(format, "\nprint fmt: \"%s\", %s\n", (char *)text.data,
			      (char *)values.data);
}
