#include <fnmatch.h>
#include <inttypes.h>

#include "cli/commands.h"
#include "common/text.h"
#include "events/catalog.h"
#include "events/counters.h"

#define NAME_WIDTH 40

static const struct {
	const char *title;
	const char *keywords[2]; /* the patterns that choose the whole kind */
} kinds[CATALOG_KIND_COUNT] = {
	[CATALOG_HARDWARE] = { "Hardware events", { "hw", "hardware" } },
	[CATALOG_SOFTWARE] = { "Software events", { "sw", "software" } },
	[CATALOG_CALL] = { "What programs do", { "program", "calls" } },
	[CATALOG_CACHE] = { "Cache events", { "cache", "hwcache" } },
	[CATALOG_SYSFS] = { "Events that the kernel names", { "pmu", "sysfs" } },
	[CATALOG_LIBPFM] = { "Events that the CPU's maker names", { "pfm", "libpfm4" } },
};

struct listing {
	char **patterns; /* ends in NULL */
	bool only_open;
	enum catalog_kind last_kind;
	size_t count;
	struct counter_list events; /* of -e */
};

static bool text_matches(const char *text, const char *pattern)
{
	return text && (strcasestr(text, pattern) || fnmatch(pattern, text, FNM_CASEFOLD) == 0);
}

static bool entry_matches(const struct catalog_entry *entry, const char *pattern)
{
	const char *const *keywords = kinds[entry->kind].keywords;

	if (entry->is_foreign && !strstr(pattern, "::"))
		return false;
	return strcmp(pattern, keywords[0]) == 0 || strcmp(pattern, keywords[1]) == 0 ||
	       text_matches(entry->name, pattern) || text_matches(entry->aliases[0], pattern) ||
	       text_matches(entry->aliases[1], pattern);
}

static bool is_chosen(const struct listing *listing, const struct catalog_entry *entry)
{
	for (char **pattern = listing->patterns; *pattern; pattern++) {
		if (entry_matches(entry, *pattern))
			return true;
	}
	return !listing->patterns[0];
}

static bool opens_here(const struct catalog_entry *entry)
{
	CLEANUP(counter_list_deinit) struct counter_list list = {};

	if (entry->is_foreign)
		return false;
	OWNED(error) error = counter_list_parse(&list, entry->name);

	return !error && counter_probe(&list.requests.items[0]) == 0;
}

static struct error *print_entry(const struct catalog_entry *entry, void *context)
{
	struct listing *listing = context;

	if (!is_chosen(listing, entry))
		return NULL;
	bool opens = opens_here(entry);

	if (listing->only_open && !opens)
		return NULL;
	if (!listing->count || entry->kind != listing->last_kind)
		printf("%s%-*s  Opens\n", listing->count ? "\n" : "", NAME_WIDTH + 2,
		       kinds[entry->kind].title);
	listing->last_kind = entry->kind;
	listing->count++;

	printf("  %-*s  %-5s  %s", NAME_WIDTH, entry->name, opens ? "yes" : "no",
	       entry->description);
	for (size_t i = 0; entry->kind < CATALOG_CACHE && i < ARRAY_SIZE(entry->aliases); i++) {
		if (entry->aliases[i])
			printf(" (also %s)", entry->aliases[i]);
	}
	putchar('\n');
	return NULL;
}

static struct error *print_catalog(struct listing *listing)
{
	CLEANUP(pmu_table_deinit) struct pmu_table pmus = {};
	char model[64] = "";

	for (char **pattern = listing->patterns; *pattern; pattern++) {
		const char *end = strstr(*pattern, "::");

		if (end)
			snprintf(model, sizeof(model), "%.*s", (int)(end - *pattern), *pattern);
	}
	TRY(pmu_table_load(&pmus, NULL));
	TRY(catalog_visit(&pmus, model, print_entry, listing));
	if (listing->count)
		return NULL;
	if (listing->only_open)
		return error_create("no such event opens here; 'mixprof doctor' says why");
	return catalog_unknown_event(&pmus, listing->patterns[0]);
}

static void print_field(const char *name, uint64_t value)
{
	if (value)
		printf(" %s=%" PRIu64, name, value);
}

static void print_encoding(const struct counter_request *request,
			   const struct counter_encoding *encoding)
{
	const struct perf_event_attr *attr = &request->info.attr;

	printf("%s type=%" PRIu32 " config=%#" PRIx64, request->info.name, encoding->type,
	       encoding->config);
	if (encoding->config1)
		printf(" config1=%#" PRIx64, encoding->config1);
	if (encoding->config2)
		printf(" config2=%#" PRIx64, encoding->config2);
	print_field(attr->freq ? "sample_freq" : "sample_period", attr->sample_period);
	print_field("exclude_user", attr->exclude_user);
	print_field("exclude_kernel", attr->exclude_kernel);
	print_field("exclude_hv", attr->exclude_hv);
	print_field("exclude_idle", attr->exclude_idle);
	print_field("exclude_host", attr->exclude_host);
	print_field("exclude_guest", attr->exclude_guest);
	print_field("precise_ip", attr->precise_ip);
	print_field("pinned", attr->pinned);
	print_field("exclusive", attr->exclusive);
	if (encoding->cpus)
		printf(" cpus=%s", encoding->cpus);
	putchar('\n');
}

static struct error *parse_events(const struct flag_use *use)
{
	return counter_list_parse(use->field, use->text);
}

static const struct flag flags[] = {
	{ "--open", "show only the events that open", flag_true,
	  FLAG_FIELD(struct listing, only_open) },
	{ "-e, --event EVENTS", "show what perf_event_open() is given for these", parse_events,
	  FLAG_FIELD(struct listing, events) },
	{},
};

static int run_list(int argc, char **argv)
{
	struct listing listing = {};
	struct error *error = flags_parse(argc, argv, &listing);
	CLEANUP(counter_list_deinit) struct counter_list list = listing.events;

	if (error)
		return command_usage_error(error);
	listing.patterns = argv + optind;
	if (!list.requests.count)
		return cli_exit_status(print_catalog(&listing));
	if (listing.patterns[0] || listing.only_open)
		return command_usage_error(
			error_create("-e goes with neither a pattern nor --open"));
	vector_for_each(request, &list.requests) {
		for (uint32_t i = 0; i < request->encoding_count; i++)
			print_encoding(request, &request->encodings[i]);
	}
	return EXIT_SUCCESS;
}

const struct command list_command = {
	.name = "list",
	.summary = "show the events that can be sampled",
	.usage = "usage: mixprof list [--open] [PATTERN...]\n"
		 "       mixprof list -e EVENTS\n\n"
		 "Shows events, what they count, and whether they open here for this user.\n"
		 "A PATTERN is part of a name, a glob, or a kind: hw, sw, cache, pmu or pfm.\n"
		 "One that starts with a model, such as 'skl::MEM_LOAD', finds that CPU's "
		 "events.\n\n",
	.flags = { flags },
	.run = run_list,
};
