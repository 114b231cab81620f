#include "symbolizer/elf/exports.h"

#include <string.h>

#define MAX_CHAIN 256
#define MAX_NAME 128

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

static bool is_wanted(const struct search *search, uint32_t index, Elf64_Sym *symbol)
{
	size_t size = strlen(search->name) + 1;
	char name[MAX_NAME];

	assert(size <= sizeof(name));
	return elf_file_read(search->file, search->symbols.sh_offset + index * sizeof(*symbol),
			     symbol, sizeof(*symbol)) == sizeof(*symbol) &&
	       symbol->st_shndx != SHN_UNDEF &&
	       elf_file_read(search->file, search->strings.sh_offset + symbol->st_name, name,
			     size) == size &&
	       memcmp(name, search->name, size) == 0;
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

bool elf_file_export(const struct elf_file *file, const char *name, Elf64_Sym *symbol)
{
	struct search search = { file, name };

	if (!elf_file_section_of_type(file, SHT_DYNSYM, &search.symbols) ||
	    file->header.e_ident[EI_CLASS] != ELFCLASS64 ||
	    !gelf_getshdr(elf_getscn(file->elf, search.symbols.sh_link), &search.strings))
		return false;
	if (elf_file_section_of_type(file, SHT_GNU_HASH, &search.table))
		return search_gnu_table(&search, symbol);
	return elf_file_section_of_type(file, SHT_HASH, &search.table) &&
	       search_plain_table(&search, symbol);
}
