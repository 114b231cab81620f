#include "symbolizer/elf/exports.h"

#include <string.h>

#define MAX_CHAIN 256
#define MAX_NAME 128
#define SYMBOLS_AT_ONCE 1024
#define MAX_SYMBOLS (1 << 21)
#define MAX_THREAD_LOCALS 16384

struct search {
	const struct elf_file *file;
	const char *name;
	GElf_Shdr table;
	GElf_Shdr symbols;
	GElf_Shdr strings;
};

/* The hash table's 32-bit word at `index`, or 0. */
static uint32_t word_at(const struct search *search, uint64_t index)
{
	uint32_t word = 0;

	elf_file_read(search->file, search->table.sh_offset + index * sizeof(word), &word,
		      sizeof(word));
	return word;
}

static bool has_name(const struct search *search, const Elf64_Sym *symbol)
{
	size_t size = strlen(search->name) + 1;
	char name[MAX_NAME];

	assert(size <= sizeof(name));
	return elf_file_read(search->file, search->strings.sh_offset + symbol->st_name, name,
			     size) == size &&
	       memcmp(name, search->name, size) == 0;
}

static bool is_wanted(const struct search *search, uint32_t index, Elf64_Sym *symbol)
{
	return elf_file_read(search->file, search->symbols.sh_offset + index * sizeof(*symbol),
			     symbol, sizeof(*symbol)) == sizeof(*symbol) &&
	       symbol->st_shndx != SHN_UNDEF && has_name(search, symbol);
}

/* Four words of header, a Bloom filter, the buckets, then each symbol's hash. Bit 0 ends a chain.
 */
static bool search_gnu_table(const struct search *search, Elf64_Sym *symbol)
{
	uint32_t hash = elf_gnu_hash(search->name);
	uint64_t buckets = 4 + 2 * (uint64_t)word_at(search, 2);
	uint32_t bucket_count = word_at(search, 0);
	uint64_t hashes = buckets + bucket_count - word_at(search, 1);
	uint32_t first = bucket_count ? word_at(search, buckets + hash % bucket_count) : 0;

	for (uint32_t index = first; first && index - first < MAX_CHAIN; index++) {
		uint32_t other = word_at(search, hashes + index);

		if ((other | 1) == (hash | 1) && is_wanted(search, index, symbol))
			return true;
		if (other & 1)
			break;
	}
	return false;
}

/* The counts of buckets and of symbols, the buckets, then the next in the chain for each symbol. */
static bool search_plain_table(const struct search *search, Elf64_Sym *symbol)
{
	uint64_t bucket_count = word_at(search, 0);
	uint32_t index =
		bucket_count ? word_at(search, 2 + elf_hash(search->name) % bucket_count) : 0;

	for (int step = 0; index && step < MAX_CHAIN; step++) {
		if (is_wanted(search, index, symbol))
			return true;
		index = word_at(search, 2 + bucket_count + index);
	}
	return false;
}

static bool find_symbols(struct search *search, uint32_t type)
{
	const struct elf_file *file = search->file;

	return elf_file_section_of_type(file, type, &search->symbols) &&
	       file->header.e_ident[EI_CLASS] == ELFCLASS64 &&
	       gelf_getshdr(elf_getscn(file->elf, search->symbols.sh_link), &search->strings);
}

bool elf_file_export(const struct elf_file *file, const char *name, Elf64_Sym *symbol)
{
	struct search search = { file, name };

	if (!find_symbols(&search, SHT_DYNSYM))
		return false;
	if (elf_file_section_of_type(file, SHT_GNU_HASH, &search.table))
		return search_gnu_table(&search, symbol);
	return elf_file_section_of_type(file, SHT_HASH, &search.table) &&
	       search_plain_table(&search, symbol);
}

uint32_t elf_file_find_thread_local(const struct elf_file *file, uint32_t table, const char *name,
				    Elf64_Sym *symbol)
{
	struct search search = { file, name };
	Elf64_Sym rows[SYMBOLS_AT_ONCE];
	size_t compared = 0;

	if (!find_symbols(&search, table))
		return 0;
	size_t total = min_u64(search.symbols.sh_size / sizeof(*rows), MAX_SYMBOLS);

	for (size_t first = 0; first < total; first += ARRAY_SIZE(rows)) {
		size_t count =
			elf_file_read(file, search.symbols.sh_offset + first * sizeof(*rows), rows,
				      min_u64(total - first, ARRAY_SIZE(rows)) * sizeof(*rows)) /
			sizeof(*rows);

		for (size_t i = 0; i < count; i++) {
			if (ELF64_ST_TYPE(rows[i].st_info) == STT_TLS &&
			    compared++ < MAX_THREAD_LOCALS && has_name(&search, &rows[i])) {
				*symbol = rows[i];
				return first + i;
			}
		}
	}
	return 0;
}
