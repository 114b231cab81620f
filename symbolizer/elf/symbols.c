#include "symbolizer/elf/symbols.h"

#include <lzma.h>
#include <string.h>

#include "common/sort.h"
#include "symbolizer/elf/aliases.h"
#include "symbolizer/elf/eh_frame.h"

#define MAX_SYMBOLS (8u << 20)
#define MAX_NAME_SIZE (256u << 10)
#define USUAL_NAME_SIZE 512
#define MAX_MINI_DEBUG_SIZE (64u << 20)
#define MAX_ALIASES 256
#define BATCH 512
#define VERSION_HIDDEN 0x8000
#define NO_PARENT UINT32_MAX

/* In order of preference. */
enum source {
	SOURCE_DEBUG_FILE,
	SOURCE_SYMTAB,
	SOURCE_MINI_DEBUG,
	SOURCE_DYNSYM,
	SOURCE_COUNT,
};

struct entry {
	uint64_t address;
	uint32_t size;
	uint32_t name;
	uint32_t parent; /* the nearest earlier entry that reaches past this one's address */
	uint8_t source;
	uint8_t binding : 4;
	bool is_hidden : 1; /* an old version, in .dynsym */
	bool is_sized;   /* else it is an assembly label, and `size` is the most it could cover */
	bool is_bounded; /* a label whose size has been checked against .eh_frame */
};

struct elf_symbols {
	const struct elf_file *file;
	struct elf_file *mini_debug;
	struct {
		const struct elf_file *file;
		size_t strings;
	} sources[SOURCE_COUNT];
	VECTOR(struct entry) entries; /* by address, then larger first, with labels last */
};

/* .gnu_debugdata is an xz-compressed ELF file with the symbols that .dynsym lacks. */
static struct elf_file *open_mini_debug(const struct elf_file *file)
{
	CLEANUP(buffer_deinit) struct buffer packed = {};
	CLEANUP(buffer_deinit) struct buffer image = {};
	CLEANUP(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
	const size_t step = 64 * 1024;

	if (!elf_file_read_section(file, ".gnu_debugdata", MAX_MINI_DEBUG_SIZE, &packed))
		return NULL;
	lzma_ret status = lzma_stream_decoder(&stream, 2 * MAX_MINI_DEBUG_SIZE, 0);

	stream.next_in = packed.data;
	stream.avail_in = packed.size;
	while (status == LZMA_OK &&
	       image.size < min_u64(MAX_MINI_DEBUG_SIZE, packed.size * MINI_DEBUG_RATIO)) {
		stream.next_out = buffer_extend(&image, step);
		stream.avail_out = step;
		status = stream.next_out ? lzma_code(&stream, LZMA_FINISH) : LZMA_MEM_ERROR;
		image.size = stream.total_out;
	}
	return status == LZMA_STREAM_END ? elf_file_from_image(&image) : NULL;
}

/* Reads up to BATCH symbols of either class and byte order. Returns how many. */
static size_t read_batch(const struct elf_file *file, uint64_t offset, size_t size, GElf_Sym *out)
{
	Elf32_Sym narrow[BATCH];
	bool is_wide = gelf_getclass(file->elf) == ELFCLASS64;
	size_t item_size = is_wide ? sizeof(*out) : sizeof(*narrow);
	Elf_Data data = { .d_buf = is_wide ? (void *)out : narrow,
			  .d_type = ELF_T_SYM,
			  .d_version = EV_CURRENT };
	size_t count = elf_file_read(file, offset, data.d_buf, min_u64(size, BATCH * item_size)) /
		       item_size;

	data.d_size = count * item_size;
	if (!gelf_xlatetom(file->elf, &data, &data, file->header.e_ident[EI_DATA]))
		return 0;
	for (size_t i = 0; !is_wide && i < count; i++) {
		out[i] = (GElf_Sym){ narrow[i].st_name,  narrow[i].st_info,  narrow[i].st_other,
				     narrow[i].st_shndx, narrow[i].st_value, narrow[i].st_size };
	}
	return count;
}

/* Replaces `name` with a string that is not empty. */
static bool read_raw_name(const struct elf_file *file, size_t section, uint64_t offset,
			  struct buffer *name)
{
	GElf_Shdr header;

	if (!gelf_getshdr(elf_getscn(file->elf, section), &header) || offset >= header.sh_size)
		return false;
	for (size_t room = USUAL_NAME_SIZE;; room *= 8) {
		name->size = 0;

		char *text = buffer_extend(name, room);

		if (!text)
			return false;
		text[elf_file_read(file, header.sh_offset + offset, text,
				   min_u64(room - 1, header.sh_size - offset))] = '\0';
		name->size = strlen(text);
		if (name->size < room - 1 || room >= MAX_NAME_SIZE)
			return name->size;
	}
}

/* Arm marks runs of code and data with "$x" and "$d", which name nothing. */
static bool is_marker(const struct elf_file *file, size_t strings, const GElf_Sym *symbol)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	int machine = file->header.e_machine;

	return (machine == EM_AARCH64 || machine == EM_ARM || machine == EM_RISCV) &&
	       symbol->st_info == GELF_ST_INFO(STB_LOCAL, STT_NOTYPE) && !symbol->st_size &&
	       read_raw_name(file, strings, symbol->st_name, &name) && name.data[0] == '$';
}

static bool add_symbol(struct elf_symbols *symbols, enum source source, const GElf_Sym *symbol,
		       GElf_Versym version)
{
	const struct elf_file *file = symbols->sources[source].file;
	int type = GELF_ST_TYPE(symbol->st_info);
	uint64_t address = symbol->st_value;
	GElf_Shdr section;

	if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) || !symbol->st_name ||
	    symbol->st_shndx >= SHN_LORESERVE ||
	    !gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
	    !(section.sh_flags & SHF_EXECINSTR) || address - section.sh_addr >= section.sh_size ||
	    is_marker(file, symbols->sources[source].strings, symbol))
		return true;
	if (file->header.e_machine == EM_ARM)
		address &= ~UINT64_C(1); /* the Thumb bit */
	uint64_t size = symbol->st_size ?: section.sh_addr + section.sh_size - address;
	struct entry entry = {
		.address = address,
		.size = min_u64(min_u64(size, UINT32_MAX), UINT64_MAX - address),
		.name = symbol->st_name,
		.source = source,
		.binding = GELF_ST_BIND(symbol->st_info),
		.is_hidden = version & VERSION_HIDDEN,
		.is_sized = symbol->st_size,
	};

	return vector_push(&symbols->entries, entry);
}

static bool add_table(struct elf_symbols *symbols, enum source source, const struct elf_file *file)
{
	GElf_Sym batch[BATCH];
	GElf_Versym versions[BATCH] = {};
	GElf_Shdr version_header;
	GElf_Shdr header;

	if (!elf_file_section_of_type(file, source == SOURCE_DYNSYM ? SHT_DYNSYM : SHT_SYMTAB,
				      &header))
		return true;
	size_t item_size = gelf_fsize(file->elf, ELF_T_SYM, 1, EV_CURRENT);
	uint64_t size = min_u64(header.sh_size, MAX_SYMBOLS * item_size);
	bool has_versions = source == SOURCE_DYNSYM &&
			    file->header.e_ident[EI_DATA] == ELFDATA2LSB &&
			    elf_file_section_of_type(file, SHT_GNU_versym, &version_header);

	symbols->sources[source].file = file;
	symbols->sources[source].strings = header.sh_link;
	for (uint64_t done = 0, count = 1; count; done += count * item_size) {
		count = read_batch(file, header.sh_offset + done, size - done, batch);
		if (has_versions)
			elf_file_read(file,
				      version_header.sh_offset +
					      done / item_size * sizeof(*versions),
				      versions, count * sizeof(*versions));
		for (size_t i = 0; i < count; i++) {
			if (!add_symbol(symbols, source, &batch[i], versions[i]))
				return false;
		}
	}
	return true;
}

static int compare_at_one_address(const void *left, const void *right)
{
	const struct entry *a = left;
	const struct entry *b = right;

	return compare_u64(b->is_sized, a->is_sized) ?: compare_u64(b->size, a->size);
}

/* False if memory ran out. */
static bool sort_entries(struct entry *entries, size_t count)
{
	cleanup_free struct entry *spare = calloc(count + 1, sizeof(*spare));

	if (!spare)
		return false;
	sort_by_key(entries, spare, count, sizeof(*entries));
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && entries[end].address == entries[first].address)
			end++;
		if (end - first > 1)
			qsort(entries + first, end - first, sizeof(*entries),
			      compare_at_one_address);
	}
	return true;
}

/* Links nested functions, drops labels inside functions, and ends the rest at the next symbol. */
static void arrange(struct elf_symbols *symbols)
{
	struct entry *entries = symbols->entries.items;
	size_t count = symbols->entries.count;
	uint32_t open = NO_PARENT;
	size_t kept = 0;

	for (size_t i = 0, next = 0; i < count; i++) {
		struct entry entry = entries[i];

		while (open != NO_PARENT &&
		       entry.address - entries[open].address >= entries[open].size)
			open = entries[open].parent;
		while (next < count && entries[next].address <= entry.address)
			next++;
		entry.parent = open;
		if (entry.is_sized)
			open = kept;
		else if (open != NO_PARENT)
			continue;
		else if (next < count)
			entry.size = min_u64(entry.size, entries[next].address - entry.address);
		entries[kept++] = entry;
	}
	symbols->entries.count = kept;
	entries = kept ? realloc(entries, kept * sizeof(*entries)) : NULL;
	if (entries) {
		symbols->entries.items = entries;
		symbols->entries.capacity = kept;
	}
}

struct elf_symbols *elf_symbols_create(const struct elf_file *file, const struct elf_file *debug)
{
	struct elf_symbols *symbols = calloc(1, sizeof(*symbols));

	if (!symbols)
		return NULL;
	symbols->file = file;
	bool is_read = add_table(symbols, SOURCE_DEBUG_FILE, debug);

	if (is_read && !symbols->entries.count) {
		symbols->mini_debug = open_mini_debug(file);
		is_read = add_table(symbols, SOURCE_SYMTAB, file) &&
			  add_table(symbols, SOURCE_MINI_DEBUG, symbols->mini_debug);
	}
	if (!is_read || !add_table(symbols, SOURCE_DYNSYM, file) ||
	    !sort_entries(symbols->entries.items, symbols->entries.count)) {
		elf_symbols_destroy(symbols);
		return NULL;
	}
	if (symbols->entries.count)
		arrange(symbols);
	return symbols;
}

void elf_symbols_destroy(struct elf_symbols *symbols)
{
	if (!symbols)
		return;
	elf_file_destroy(symbols->mini_debug);
	vector_deinit(&symbols->entries);
	free(symbols);
}

bool elf_symbols_use_mini_debug(const struct elf_symbols *symbols)
{
	return symbols->sources[SOURCE_MINI_DEBUG].file;
}

bool elf_symbols_have_locals(const struct elf_symbols *symbols)
{
	return symbols->sources[SOURCE_DEBUG_FILE].file || symbols->sources[SOURCE_SYMTAB].file ||
	       elf_symbols_use_mini_debug(symbols);
}

size_t elf_symbols_memory(const struct elf_symbols *symbols)
{
	return symbols->entries.capacity * sizeof(struct entry) +
	       (symbols->mini_debug ? symbols->mini_debug->image.size : 0);
}

/* How many entries start at or below `address`. */
static size_t count_up_to(const struct elf_symbols *symbols, uint64_t address)
{
	return partition_point(i, 0, symbols->entries.count,
			       symbols->entries.items[i].address <= address);
}

/*
 * The function after a label may have been stripped, and then only its unwind entry shows where it
 * starts. Where nearly all are stripped, a label with no entry of its own could end anywhere.
 */
static void bound_label(const struct elf_symbols *symbols, struct entry *label)
{
	uint64_t next = eh_frame_next_function(symbols->file, label->address + 1);

	if (!elf_symbols_have_locals(symbols) &&
	    eh_frame_next_function(symbols->file, label->address) != label->address)
		next = label->address + 1;
	label->size = min_u64(label->size, next - label->address);
	label->is_bounded = true;
}

bool elf_symbols_find(struct elf_symbols *symbols, uint64_t address, struct extent *extent)
{
	for (uint32_t index = count_up_to(symbols, address) - 1; index != NO_PARENT;) {
		struct entry *entry = &symbols->entries.items[index];

		if (!entry->is_sized && !entry->is_bounded)
			bound_label(symbols, entry);
		if (address - entry->address < entry->size) {
			*extent = (struct extent){ entry->address, entry->address + entry->size };
			return true;
		}
		index = entry->parent;
	}
	return false;
}

bool elf_symbols_read_name(const struct elf_file *file, size_t section, uint64_t offset,
			   struct buffer *name)
{
	CLEANUP(aliases_deinit) struct aliases aliases = {};
	CLEANUP(buffer_deinit) struct buffer raw = {};

	return read_raw_name(file, section, offset, &raw) && !elf_file_has_changed(file) &&
	       aliases_add(&aliases, (char *)raw.data, (struct alias_traits){}) &&
	       aliases_name(&aliases, name);
}

bool elf_symbols_name(const struct elf_symbols *symbols, struct extent extent, struct buffer *name)
{
	CLEANUP(aliases_deinit) struct aliases aliases = {};
	CLEANUP(buffer_deinit) struct buffer raw = {};
	const struct entry *entries = symbols->entries.items;
	size_t index = extent.start ? count_up_to(symbols, extent.start - 1) : 0;
	size_t end = min_u64(count_up_to(symbols, extent.start), index + MAX_ALIASES);

	for (; index < end; index++) {
		const struct entry *entry = &entries[index];
		const struct elf_file *file = symbols->sources[entry->source].file;
		struct alias_traits traits = {
			.binding = entry->binding,
			.is_label = !entry->is_sized,
			.has_old_version = entry->is_hidden,
			.has_default_version = entry->source == SOURCE_DYNSYM && !entry->is_hidden,
		};

		if ((entry->is_sized && entry->size != extent.end - extent.start) ||
		    !read_raw_name(file, symbols->sources[entry->source].strings, entry->name,
				   &raw))
			continue;
		if (elf_file_has_changed(file) || !aliases_add(&aliases, (char *)raw.data, traits))
			return false;
	}
	return aliases_name(&aliases, name);
}
