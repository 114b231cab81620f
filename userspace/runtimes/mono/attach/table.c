#include "runtimes/mono/attach/table.h"
#include "common/vector.h"

#include "common/clock.h"
#include "common/hash.h"
#include "common/hash_map.h"
#include "runtimes/mono/attach/names.h"

#define MAX_DOMAINS 4096
#define MAX_ENTRIES (2 << 20) /* in a process */
#define MAX_NEW_PER_SCAN 32768
#define MIN_NEW_PER_SCAN 64
#define MAX_CODE_SIZE (16 << 20)
#define READ_ATTEMPTS 3

/* A MonoJitInfo as it was read. A removed one leaves a tombstone, which has no owner. */
struct entry {
	uint64_t info;
	uint64_t owner;
	uint64_t start;
	uint32_t size;
};

struct candidate {
	struct entry entry;
	size_t name; /* an offset into the scan's names */
	bool is_dynamic;
	uint64_t identity;
};

struct domain {
	uint64_t address;
	uint32_t slot;
	uint32_t serial;
	uint64_t seen_time; /* when it was last known to be there; none of its loads is later */

	/* If these are unchanged, so is the table, except that dynamic methods may be swapped. */
	uint64_t table;
	uint64_t counts;
	uint64_t contents; /* a hash of its entries */

	struct hash_map settled; /* info -> the start of code that lasts as long as the domain */
	struct hash_map dynamic; /* identity -> start */
};

struct mono_table {
	struct mono_layout layout;
	struct memory *memory;
	struct hash_map domains; /* by serial */
	uint32_t domains_seen;   /* ever */
	uint32_t domains_missed; /* that were created but never seen */
	uint64_t quiet_since;    /* no domain has died since */
	size_t entry_count;
	size_t budget; /* the most new methods that a scan names */
};

struct scan {
	struct mono_table *table;
	const struct mono_table_listener *listener;
	uint64_t start_time;
	size_t budget;
};

/* What one scan found in one domain. */
struct findings {
	u64_vector infos;
	VECTOR(struct candidate) candidates;
	struct hash_map tombstones; /* start -> a hash of those there */
	struct buffer names;
	bool is_partial;
};

static void findings_deinit(struct findings *findings)
{
	vector_deinit(&findings->infos);
	vector_deinit(&findings->candidates);
	hash_map_deinit(&findings->tombstones);
	buffer_deinit(&findings->names);
}

static void domain_destroy(struct domain *domain)
{
	hash_map_deinit(&domain->settled);
	hash_map_deinit(&domain->dynamic);
	free(domain);
}

struct error *mono_table_create(const struct mono_layout *layout, struct memory *memory,
				uint64_t start_time, struct mono_table **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	**out = (struct mono_table){ .layout = *layout,
				     .memory = memory,
				     .quiet_since = start_time,
				     .budget = MAX_NEW_PER_SCAN };
	return NULL;
}

void mono_table_destroy(struct mono_table *table)
{
	if (!table)
		return;
	hash_map_for_each(entry, &table->domains)
		domain_destroy(entry->pointer);
	hash_map_deinit(&table->domains);
	free(table);
}

size_t mono_table_memory(const struct mono_table *table)
{
	return table ? table->entry_count * 2 * sizeof(struct hash_entry) : 0;
}

static bool has_room(const struct scan *scan)
{
	return scan->listener->has_room(scan->listener->context);
}

/*
 * The JIT table of the domain in a slot of Mono's list, or 0 if there is none, and its address and
 * serial. A dying domain gives up its table before its code.
 */
static uint64_t read_slot(struct mono_table *table, uint32_t slot, uint64_t *address,
			  uint32_t *serial)
{
	const struct mono_layout *layout = &table->layout;
	struct memory *memory = table->memory;

	*address = memory_u64(memory, memory_u64(memory, layout->domain_list) + slot * UINT64_C(8));
	if (!*address)
		return 0;

	uint64_t jit_table = memory_u64(memory, *address + layout->domain_table);
	uint64_t ids = memory_u64(memory, *address + layout->domain_id);

	*serial = ids >> 32;
	return (uint32_t)ids == slot && *serial >= slot ? jit_table : 0;
}

static uint64_t current_table(struct mono_table *table, const struct domain *domain)
{
	uint64_t address;
	uint32_t serial = 0;
	uint64_t jit_table = read_slot(table, domain->slot, &address, &serial);

	return address == domain->address && serial == domain->serial ? jit_table : 0;
}

static bool read_chunks(struct scan *scan, uint64_t jit_table, u64_vector *infos)
{
	struct memory *memory = scan->table->memory;
	uint32_t count = memory_u32(memory, jit_table + MONO_TABLE_COUNTS);
	cleanup_free uint64_t *chunks =
		count && count < MAX_ENTRIES ? malloc(count * sizeof(*chunks)) : NULL;

	infos->count = 0;
	if (!chunks || !memory_read(memory, jit_table + MONO_TABLE_CHUNKS, chunks, count * 8))
		return false;
	for (uint32_t i = 0; i < count; i++) {
		struct mono_chunk chunk;

		if (!has_room(scan) || !memory_read(memory, chunks[i], &chunk, sizeof(chunk)) ||
		    chunk.count > MONO_CHUNK_CAPACITY || infos->count > MAX_ENTRIES)
			return false;
		/* An insertion shifts the entries up one by one, so one can show twice. */
		for (uint32_t j = 0; j < chunk.count; j++) {
			if ((!j || chunk.entries[j] != chunk.entries[j - 1]) &&
			    !vector_push(infos, chunk.entries[j]))
				return false;
		}
	}
	return true;
}

/* Mono frees a table only after replacing it, so one that is still in place was not freed. */
static bool read_infos(struct scan *scan, const struct domain *domain, u64_vector *infos)
{
	struct mono_table *table = scan->table;

	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
		uint64_t jit_table = current_table(table, domain);

		if (jit_table && read_chunks(scan, jit_table, infos) &&
		    current_table(table, domain) == jit_table)
			return true;
	}
	return false;
}

static struct entry read_entry(struct mono_table *table, uint64_t info)
{
	uint8_t bytes[64];
	struct entry entry = { .info = info };

	memory_read(table->memory, info, bytes, table->layout.info_code_size + sizeof(entry.size));
	memcpy(&entry.owner, bytes, sizeof(entry.owner));
	memcpy(&entry.start, bytes + table->layout.info_code_start, sizeof(entry.start));
	memcpy(&entry.size, bytes + table->layout.info_code_size, sizeof(entry.size));
	return entry;
}

static struct error *consider(struct scan *scan, uint64_t info, struct findings *findings,
			      struct buffer *name)
{
	struct mono_table *table = scan->table;
	struct candidate candidate = { read_entry(table, info), findings->names.size, false, 0 };
	const struct entry *entry = &candidate.entry;

	if (!entry->owner) {
		struct hash_entry *tombstone = hash_map_insert(&findings->tombstones, entry->start);

		TRY_ALLOC(tombstone);
		tombstone->number = hash_combine(tombstone->number, info);
		return NULL;
	}
	if (!entry->size || entry->size > MAX_CODE_SIZE ||
	    (!mono_name_trampoline(table->memory, entry->owner, entry->start, entry->size, name) &&
	     !mono_name_method(&table->layout, table->memory, entry->owner, name,
			       &candidate.is_dynamic)))
		return NULL;
	if (!candidate.is_dynamic) {
		findings->is_partial |= !scan->budget;
		if (!scan->budget)
			return NULL;
		scan->budget--;
	}
	candidate.identity = hash_combine(hash_bytes(name->data, name->size), entry->start);
	buffer_string(&findings->names, (char *)name->data);
	TRY_ALLOC(!findings->names.failed && vector_push(&findings->candidates, candidate));
	return NULL;
}

static struct error *find_candidates(struct scan *scan, const struct domain *domain,
				     struct findings *findings)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	vector_for_each(info, &findings->infos) {
		if (hash_map_find(&domain->settled, *info))
			continue;
		findings->is_partial |= !has_room(scan);
		if (findings->is_partial)
			break;
		TRY(consider(scan, *info, findings, &name));
	}
	/* A dynamic method may replace an identical one. Only the new tombstone shows that. */
	vector_for_each(candidate, &findings->candidates) {
		struct hash_entry *tombstone =
			hash_map_find(&findings->tombstones, candidate->entry.start);

		candidate->identity = hash_combine(candidate->identity, candidate->entry.info);
		candidate->identity =
			hash_combine(candidate->identity, tombstone ? tombstone->number : 0);
	}
	return NULL;
}

static int compare_words(const void *a, const void *b)
{
	return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* Drops the candidates that may have been freed while their names were being read. */
static bool confirm_candidates(struct scan *scan, const struct domain *domain,
			       struct findings *findings)
{
	struct mono_table *table = scan->table;
	u64_vector *infos = &findings->infos;
	size_t kept = 0;

	if (!read_infos(scan, domain, infos) || !infos->count)
		return false;
	vector_sort(infos, compare_words);
	memory_start_caching(table->memory);
	vector_for_each(candidate, &findings->candidates) {
		const struct entry *old = &candidate->entry;
		struct entry now = read_entry(table, old->info);

		if (now.owner == old->owner && now.start == old->start && now.size == old->size &&
		    bsearch(&old->info, infos->items, infos->count, sizeof(uint64_t),
			    compare_words))
			findings->candidates.items[kept++] = *candidate;
	}
	memory_stop_caching(table->memory);
	findings->is_partial |= kept < findings->candidates.count;
	findings->candidates.count = kept;
	return true;
}

static struct error *announce(struct scan *scan, const struct entry *entry, const char *name,
			      uint64_t time)
{
	/* The process may be gone by the time that its code is decoded. */
	cleanup_free void *bytes = malloc(entry->size);
	struct event event = {
		.kind = EVENT_CODE_LOAD,
		.time = time,
		.code = { .start = entry->start, .size = entry->size, .name = name },
	};

	if (bytes && memory_read(scan->table->memory, entry->start, bytes, entry->size))
		event.code.bytes = bytes;
	return scan->listener->emit(scan->listener->context, &event);
}

/* Unloads the starts in `code` whose keys `kept` lacks. */
static struct error *retire(struct scan *scan, const struct hash_map *code,
			    const struct hash_map *kept, uint64_t time)
{
	hash_map_for_each(entry, code) {
		struct event event = { .kind = EVENT_CODE_UNLOAD, .time = time };

		event.unload.start = entry->number;
		if (!kept || !hash_map_find(kept, entry->key))
			TRY(scan->listener->emit(scan->listener->context, &event));
	}
	return NULL;
}

static bool remember(struct hash_map *map, uint64_t key, uint64_t start)
{
	struct hash_entry *entry = hash_map_insert(map, key);

	if (entry)
		entry->number = start;
	return entry;
}

static struct error *commit(struct scan *scan, struct domain *domain, struct findings *findings,
			    uint64_t previous_time)
{
	CLEANUP(hash_map_deinit) struct hash_map dynamic = {};
	struct mono_table *table = scan->table;

	vector_for_each(candidate, &findings->candidates) {
		const struct entry *entry = &candidate->entry;
		bool is_dynamic = candidate->is_dynamic;

		if (is_dynamic && hash_map_find(&domain->dynamic, candidate->identity)) {
			TRY_ALLOC(remember(&dynamic, candidate->identity, entry->start));
			continue;
		}
		if (table->entry_count >= MAX_ENTRIES)
			continue;
		if (!has_room(scan)) {
			findings->is_partial = true;
			continue;
		}
		TRY_ALLOC(is_dynamic ? remember(&dynamic, candidate->identity, entry->start)
				     : remember(&domain->settled, entry->info, entry->start));
		table->entry_count += !is_dynamic;
		TRY(announce(scan, entry, (char *)findings->names.data + candidate->name,
			     is_dynamic ? domain->seen_time
					: min_u64(table->quiet_since, domain->seen_time)));
	}
	TRY(retire(scan, &domain->dynamic, &dynamic, previous_time));
	hash_map_deinit(&domain->dynamic);
	domain->dynamic = dynamic;
	dynamic = (struct hash_map){};
	return NULL;
}

static struct error *note_domains(struct scan *scan, u64_vector *dead)
{
	struct mono_table *table = scan->table;
	uint32_t slots = memory_u16(table->memory, table->layout.domain_list_size);

	hash_map_for_each(entry, &table->domains) {
		if (!current_table(table, entry->pointer))
			TRY_ALLOC(vector_push(dead, entry->key));
	}
	for (uint32_t slot = 0;
	     slot < min_u64(slots, MAX_DOMAINS) && table->domains.count < MAX_DOMAINS; slot++) {
		struct domain found = { .slot = slot };

		if (!read_slot(table, slot, &found.address, &found.serial) ||
		    hash_map_find(&table->domains, found.serial))
			continue;

		cleanup_free struct domain *domain = malloc(sizeof(*domain));

		TRY_ALLOC(domain && hash_map_put(&table->domains, found.serial, domain));
		*take(domain) = found;
		table->domains_seen++;
	}
	return NULL;
}

/* Finds new domains, unloads the code of dead ones, and notes whether any has died. */
static struct error *update_domains(struct scan *scan)
{
	CLEANUP(vector_deinit) u64_vector dead = {};
	struct mono_table *table = scan->table;

	TRY(note_domains(scan, &dead));
	table->memory->failed = false;

	uint32_t created = memory_u32(table->memory, table->layout.domains_created);

	/* The process has ended. Its last samples most likely ran the code that we know. */
	if (table->memory->failed && table->domains.count <= 1)
		return NULL;
	if (dead.count || created - table->domains_seen != table->domains_missed)
		table->quiet_since = clock_now();
	table->domains_missed = created - table->domains_seen;

	vector_for_each(serial, &dead) {
		/* The root domain goes only with the process. */
		if (*serial == 0)
			continue;

		struct domain *domain = hash_map_get(&table->domains, *serial);
		uint64_t time = domain->seen_time;

		TRY(retire(scan, &domain->settled, NULL, time));
		TRY(retire(scan, &domain->dynamic, NULL, time));
		table->entry_count -= domain->settled.count;
		domain_destroy(hash_map_remove(&table->domains, *serial));
	}
	return NULL;
}

/* Whether a domain has been made or has died since update_domains(). */
static bool domains_have_changed(struct mono_table *table)
{
	hash_map_for_each(entry, &table->domains) {
		if (!current_table(table, entry->pointer))
			return true;
	}
	return memory_u32(table->memory, table->layout.domains_created) !=
	       table->domains_seen + table->domains_missed;
}

static struct error *scan_domain(struct scan *scan, struct domain *domain)
{
	CLEANUP(findings_deinit) struct findings findings = {};
	struct mono_table *table = scan->table;
	uint64_t jit_table = current_table(table, domain);
	uint64_t counts = memory_u64(table->memory, jit_table + MONO_TABLE_COUNTS);
	uint64_t previous_time = domain->seen_time;

	if (jit_table)
		domain->seen_time = scan->start_time;
	if (jit_table == domain->table && counts == domain->counts && !domain->dynamic.count)
		return NULL;

	bool is_read = read_infos(scan, domain, &findings.infos);
	uint64_t contents = hash_bytes(findings.infos.items, findings.infos.count * 8);

	if (is_read && contents == domain->contents)
		return NULL;
	if (is_read) {
		memory_start_caching(table->memory);
		struct error *error = find_candidates(scan, domain, &findings);

		memory_stop_caching(table->memory);
		TRY(error);
	}

	/* An entry that is read both before and after this moment existed at it. */
	uint64_t now = clock_now();

	if (is_read && confirm_candidates(scan, domain, &findings)) {
		domain->seen_time = now;
	} else {
		findings.candidates.count = 0;
		findings.is_partial = true;
	}
	if (findings.candidates.count && domains_have_changed(table))
		table->quiet_since = clock_now();
	TRY(commit(scan, domain, &findings, previous_time));
	domain->table = findings.is_partial ? 0 : jit_table;
	domain->counts = counts;
	domain->contents = findings.is_partial ? 0 : contents;
	return NULL;
}

struct error *mono_table_scan(struct mono_table *table, const struct mono_table_listener *listener)
{
	struct scan scan = { table, listener, clock_now(), table->budget };

	TRY(update_domains(&scan));
	hash_map_for_each(entry, &table->domains) {
		if (has_room(&scan))
			TRY(scan_domain(&scan, entry->pointer));
	}
	/* A scan that runs out of time announces nothing, so the next one must try less. */
	table->budget = has_room(&scan) ? min_u64(2 * table->budget, MAX_NEW_PER_SCAN)
					: max_u64(table->budget / 2, MIN_NEW_PER_SCAN);
	return NULL;
}
