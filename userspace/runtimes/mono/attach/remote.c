#include "runtimes/mono/attach/remote.h"

#include <elf.h>

#include "common/cleanup.h"
#include "common/hash.h"

#define CACHED_PAGES 128
#define MAX_DYNAMIC_ENTRIES 256
#define MAX_CHAIN 256

struct remote_page {
	uint64_t address;
	uint8_t bytes[REMOTE_PAGE_SIZE];
};

void remote_start_caching(struct remote *remote)
{
	free(remote->pages);
	remote->pages = calloc(CACHED_PAGES, sizeof(*remote->pages));
}

void remote_stop_caching(struct remote *remote)
{
	free(take(remote->pages));
}

static bool read_directly(const struct remote *remote, uint64_t address, void *out, size_t size)
{
	return address >= REMOTE_PAGE_SIZE && address <= INT64_MAX &&
	       pread(remote->fd, out, size, address) == (ssize_t)size;
}

static bool read_cached(struct remote *remote, uint64_t address, uint8_t *out, size_t size)
{
	while (size) {
		size_t offset = address % REMOTE_PAGE_SIZE;
		size_t part = min_u64(size, REMOTE_PAGE_SIZE - offset);
		uint64_t start = address - offset;
		struct remote_page *page = &remote->pages[hash_combine(0, start) % CACHED_PAGES];

		if (page->address != start || !start) {
			page->address = 0;
			if (!read_directly(remote, start, page->bytes, REMOTE_PAGE_SIZE))
				return false;
			page->address = start;
		}
		out = mempcpy(out, page->bytes + offset, part);
		address += part;
		size -= part;
	}
	return true;
}

bool remote_read(struct remote *remote, uint64_t address, void *out, size_t size)
{
	if (remote->pages ? read_cached(remote, address, out, size)
			  : read_directly(remote, address, out, size))
		return true;
	memset(out, 0, size);
	remote->failed = true;
	return false;
}

bool remote_string(struct remote *remote, uint64_t address, size_t limit, struct buffer *out)
{
	char piece[128];

	for (size_t total = 0; total <= limit;) {
		size_t size = min_u64(sizeof(piece), REMOTE_PAGE_SIZE - address % REMOTE_PAGE_SIZE);

		if (!remote_read(remote, address, piece, size))
			return false;

		size_t length = strnlen(piece, size);

		buffer_printf(out, "%.*s", (int)length, piece);
		if (length < size)
			return true;
		address += size;
		total += size;
	}
	remote->failed = true;
	return false;
}

bool remote_string_equals(struct remote *remote, uint64_t address, const char *text)
{
	char copy[64];
	size_t size = strlen(text) + 1;

	return size <= sizeof(copy) && remote_read(remote, address, copy, size) &&
	       memcmp(copy, text, size) == 0;
}

struct dynamic_tables {
	uint64_t bias;
	uint64_t symbols;
	uint64_t strings;
	uint64_t gnu_hash;
	uint64_t hash;
};

static bool find_tables(struct remote *remote, uint64_t base, struct dynamic_tables *tables)
{
	uint64_t dynamic = 0;
	Elf64_Ehdr header;

	if (!remote_read(remote, base, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	for (size_t i = 0; i < min_u64(header.e_phnum, MAX_DYNAMIC_ENTRIES); i++) {
		Elf64_Phdr segment;

		remote_read(remote, base + header.e_phoff + i * sizeof(segment), &segment,
			    sizeof(segment));
		if (segment.p_type == PT_LOAD && segment.p_offset == 0)
			tables->bias = base - segment.p_vaddr;
		if (segment.p_type == PT_DYNAMIC)
			dynamic = segment.p_vaddr;
	}
	for (size_t i = 0; dynamic && i < MAX_DYNAMIC_ENTRIES; i++) {
		Elf64_Dyn entry;

		remote_read(remote, tables->bias + dynamic + i * sizeof(entry), &entry,
			    sizeof(entry));
		/* glibc relocates these in place, and musl does not. */
		uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < base ? tables->bias : 0);

		if (entry.d_tag == DT_NULL)
			break;
		if (entry.d_tag == DT_SYMTAB)
			tables->symbols = address;
		else if (entry.d_tag == DT_STRTAB)
			tables->strings = address;
		else if (entry.d_tag == DT_GNU_HASH)
			tables->gnu_hash = address;
		else if (entry.d_tag == DT_HASH)
			tables->hash = address;
	}
	return tables->symbols && tables->strings;
}

static uint64_t match_symbol(struct remote *remote, const struct dynamic_tables *tables,
			     uint64_t index, const char *name)
{
	Elf64_Sym symbol;

	remote_read(remote, tables->symbols + index * sizeof(symbol), &symbol, sizeof(symbol));
	if (symbol.st_shndx == SHN_UNDEF ||
	    !remote_string_equals(remote, tables->strings + symbol.st_name, name))
		return 0;
	return tables->bias + symbol.st_value;
}

static uint64_t search_gnu_hash(struct remote *remote, const struct dynamic_tables *tables,
				const char *name)
{
	struct {
		uint32_t buckets, first_symbol, bloom_words, bloom_shift;
	} header;
	uint32_t hash = 5381;

	for (const char *at = name; *at; at++)
		hash = hash * 33 + (uint8_t)*at;
	if (!remote_read(remote, tables->gnu_hash, &header, sizeof(header)) || !header.buckets)
		return 0;

	uint64_t buckets = tables->gnu_hash + sizeof(header) + header.bloom_words * UINT64_C(8);
	uint64_t chains = buckets + header.buckets * UINT64_C(4);
	uint64_t first = remote_u32(remote, buckets + hash % header.buckets * UINT64_C(4));

	for (uint64_t index = first; first && index < first + MAX_CHAIN; index++) {
		uint64_t address = match_symbol(remote, tables, index, name);

		if (address || remote_u32(remote, chains + (index - header.first_symbol) * 4) & 1)
			return address;
	}
	return 0;
}

static uint64_t search_hash(struct remote *remote, const struct dynamic_tables *tables,
			    const char *name)
{
	uint64_t bucket_count = remote_u32(remote, tables->hash);
	uint64_t buckets = tables->hash + 8;
	uint32_t hash = 0;

	for (const char *at = name; *at; at++) {
		hash = (hash << 4) + (uint8_t)*at;
		hash = (hash ^ ((hash & 0xf0000000) >> 24)) & 0x0fffffff;
	}

	uint64_t index = bucket_count ? remote_u32(remote, buckets + hash % bucket_count * 4) : 0;

	for (int i = 0; index && i < MAX_CHAIN; i++) {
		uint64_t address = match_symbol(remote, tables, index, name);

		if (address)
			return address;
		index = remote_u32(remote, buckets + (bucket_count + index) * 4);
	}
	return 0;
}

uint64_t remote_symbol(struct remote *remote, uint64_t base, const char *name)
{
	struct dynamic_tables tables = {};

	if (!find_tables(remote, base, &tables))
		return 0;
	return tables.gnu_hash ? search_gnu_hash(remote, &tables, name)
			       : search_hash(remote, &tables, name);
}
