#include "events/pmu.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <limits.h>

#include "common/file.h"
#include "common/text.h"
#include "events/kernel.h"

#define SYSFS_LINE 4096

/* Files such as "energy-pkg.scale" describe an event; they are not events. */
static int is_plain_name(const struct dirent *entry)
{
	static const char *const suffixes[] = { ".scale", ".unit", ".per-pkg", ".snapshot" };

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		if (text_ends_with(entry->d_name, suffixes[i]))
			return false;
	}
	return entry->d_name[0] != '.';
}

static struct error *list_folder(struct pmu_table *table, const char *parent, const char *child,
				 name_vector *names)
{
	cleanup_free struct dirent **entries = NULL;
	char path[PATH_MAX];
	bool has_memory = true;

	snprintf(path, sizeof(path), "%s/%s", parent, child);
	int count = scandir(path, &entries, is_plain_name, versionsort);

	for (int i = 0; i < count; i++) {
		const char *name = intern_copy(&table->strings, entries[i]->d_name);

		has_memory = has_memory && name && vector_push(names, name);
		free(entries[i]);
	}
	TRY_ALLOC(has_memory);
	return NULL;
}

static struct error *add_pmu(struct pmu_table *table, const char *parent, const char *name)
{
	char line[SYSFS_LINE];
	struct pmu pmu = { .name = name, .is_core = strcmp(name, "cpu") == 0 };

	if (!file_read_line(line, sizeof(line), "%s/%s/type", parent, name))
		return NULL;
	pmu.type = strtoul(line, NULL, 10);
	snprintf(line, sizeof(line), "%s/%s", parent, name);
	TRY_ALLOC(pmu.folder = intern_copy(&table->strings, line));

	/* Core PMUs that serve some CPUs have "cpus"; those of shared hardware have "cpumask". */
	bool has_cpus = file_read_line(line, sizeof(line), "%s/cpus", pmu.folder);

	if (has_cpus && !line[0])
		return NULL; /* this kind of core is switched off */
	if (has_cpus || file_read_line(line, sizeof(line), "%s/cpumask", pmu.folder))
		TRY_ALLOC(pmu.cpus = intern_copy(&table->strings, line));
	pmu.is_core |= has_cpus;
	table->core_count += pmu.is_core;
	TRY_ALLOC(vector_push(&table->pmus, pmu));
	return NULL;
}

struct error *pmu_table_load(struct pmu_table *table, const char *folder)
{
	CLEANUP(vector_deinit) name_vector names = {};

	folder = folder ? folder : kernel_pmu_folder();
	TRY(add_pmu(table, folder, "cpu_core"));
	TRY(list_folder(table, folder, ".", &names));
	vector_for_each(name, &names) {
		if (!pmu_table_find(table, *name))
			TRY(add_pmu(table, folder, *name));
	}
	/* A lone core PMU serves every CPU, also those that come online later. */
	vector_for_each(pmu, &table->pmus) {
		if (pmu->is_core && table->core_count == 1)
			pmu->cpus = NULL;
	}
	return NULL;
}

void pmu_table_deinit(struct pmu_table *table)
{
	vector_deinit(&table->pmus);
	intern_table_deinit(&table->strings);
}

const struct pmu *pmu_table_find(const struct pmu_table *table, const char *name)
{
	vector_for_each(pmu, &table->pmus) {
		if (strcmp(pmu->name, name) == 0)
			return pmu;
	}
	return NULL;
}

const struct pmu *pmu_table_find_type(const struct pmu_table *table, uint32_t type)
{
	vector_for_each(pmu, &table->pmus) {
		if (pmu->type == type)
			return pmu;
	}
	return NULL;
}

struct error *pmu_event_names(struct pmu_table *table, const struct pmu *pmu, name_vector *names)
{
	return list_folder(table, pmu->folder, "events", names);
}

struct error *pmu_term_names(struct pmu_table *table, const struct pmu *pmu, name_vector *names)
{
	return list_folder(table, pmu->folder, "format", names);
}

bool pmu_read_event(const struct pmu *pmu, const char *name, char *terms, size_t size)
{
	struct dirent entry = {};

	if (strlen(name) >= sizeof(entry.d_name))
		return false;
	memcpy(entry.d_name, name, strlen(name));
	if (!is_plain_name(&entry))
		return false;
	if (file_read_line(terms, size, "%s/events/%s", pmu->folder, name))
		return true;
	/* Manuals print these names in capitals. */
	for (char *letter = entry.d_name; *letter; letter++)
		*letter = tolower((unsigned char)*letter);
	return file_read_line(terms, size, "%s/events/%s", pmu->folder, entry.d_name);
}

static bool read_format(const struct pmu *pmu, const char *term, char *format, size_t size)
{
	return file_read_line(format, size, "%s/format/%s", pmu->folder, term);
}

bool pmu_has_term(const struct pmu *pmu, const char *term)
{
	char format[8];

	return read_format(pmu, term, format, sizeof(format));
}

/* The bits of a list such as "0-7,32-35", or 0 if it is malformed. */
static uint64_t parse_bit_ranges(const char *text)
{
	uint64_t mask = 0;

	for (char *end;; text = end + 1) {
		unsigned long first = strtoul(text, &end, 10);
		unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (end == text || first > last || last > 63)
			return 0;
		mask |= UINT64_MAX << first & UINT64_MAX >> (63 - last);
		if (*end != ',')
			return *end ? 0 : mask;
	}
}

static __u64 *find_field(struct perf_event_attr *attr, const char *format)
{
	if (text_starts_with(format, "config:"))
		return &attr->config;
	if (text_starts_with(format, "config1:"))
		return &attr->config1;
	return text_starts_with(format, "config2:") ? &attr->config2 : NULL;
}

struct error *pmu_set_term(const struct pmu *pmu, const char *term, uint64_t value,
			   struct perf_event_attr *attr)
{
	char format[128] = "";

	read_format(pmu, term, format, sizeof(format));
	__u64 *field = find_field(attr, format);
	uint64_t mask = field ? parse_bit_ranges(strchr(format, ':') + 1) : 0;

	if (!mask)
		return error_create("%s gives '%s' the format '%s', which is not supported",
				    pmu->name, term, format);
	uint64_t largest = UINT64_MAX >> (64 - __builtin_popcountll(mask));

	if (value > largest)
		return error_create("'%s' is at most %#" PRIx64 " on %s", term, largest, pmu->name);
	*field &= ~mask;
	for (; value; value >>= 1, mask &= mask - 1) {
		if (value & 1)
			*field |= mask & -mask;
	}
	return NULL;
}
