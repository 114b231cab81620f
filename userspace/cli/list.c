#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "cli/commands.h"
#include "common/text.h"
#include "events/catalog.h"
#include "events/counters.h"
#include "events/trace/markers.h"
#include "events/trace/tracefs.h"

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
	[CATALOG_TRACEPOINT] = { "Tracepoints", { "tracepoint", "tracepoints" } },
	[CATALOG_PROBE] = { "Probes and breakpoints", { "probe", "sdt" } },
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
	/* Many tracepoints have a word such as "sw" or "cache" in their names. */
	for (size_t kind = 0; kind < CATALOG_KIND_COUNT && entry->kind >= CATALOG_TRACEPOINT;
	     kind++) {
		if (!strcmp(pattern, kinds[kind].keywords[0]) ||
		    !strcmp(pattern, kinds[kind].keywords[1]))
			return kind == entry->kind;
	}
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
	/* Closing one takes tens of milliseconds, and there are thousands. */
	if (entry->kind >= CATALOG_TRACEPOINT)
		return geteuid() == 0;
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

	printf("  %-*s  %-5s  %s", NAME_WIDTH, entry->name,
	       entry->is_form ? "-"
	       : opens        ? "yes"
			      : "no",
	       entry->description);
	for (size_t i = 0; entry->kind < CATALOG_CACHE && i < ARRAY_SIZE(entry->aliases); i++) {
		if (entry->aliases[i])
			printf(" (also %s)", entry->aliases[i]);
	}
	putchar('\n');
	return NULL;
}

static struct error *print_tracepoint(const char *name, void *listing)
{
	return print_entry(&(struct catalog_entry){ CATALOG_TRACEPOINT, name, .description = "" },
			   listing);
}

struct marker_listing {
	struct listing *listing;
	const char *path;
	struct intern_table seen;
};

static struct error *print_marker(const struct marker *marker, void *context)
{
	struct marker_listing *markers = context;
	size_t count = markers->seen.values.count;
	CLEANUP(buffer_deinit) struct buffer name = {};

	buffer_printf(&name, "usdt:%s:", markers->path);
	text_append_printable(&name, marker->name);
	TRY_ALLOC(!name.failed);
	return intern_string(&markers->seen, marker->name) == count
		       ? print_entry(&(struct catalog_entry){ CATALOG_PROBE, (char *)name.data,
							      .description = "" },
				     markers->listing)
		       : NULL;
}

static struct error *print_markers(struct listing *listing, const char *pattern)
{
	cleanup_free char *path =
		strndup(pattern + strlen("usdt:"), probe_prefix_length(pattern) - strlen("usdt:"));
	struct marker_listing markers = { listing, path };

	TRY_ALLOC(path);
	elf_version(EV_CURRENT);
	OWNED(elf_file) file = elf_file_open(path);
	struct error *error = file ? markers_visit(file, print_marker, &markers)
				   : error_from_errno(errno, "cannot read %s", path);

	intern_table_deinit(&markers.seen);
	return error ?: listing->count ? NULL : error_create("%s has no such markers", path);
}

static struct error *print_traced(struct listing *listing)
{
	static const char *const forms[][2] = {
		{ "uprobe:PATH:FUNCTION", "Calls of a function in a program or a library" },
		{ "uretprobe:PATH:FUNCTION", "Returns from it" },
		{ "usdt:PATH:PROVIDER:NAME",
		  "A static marker; 'mixprof list usdt:PATH' shows a file's" },
		{ "kprobe:FUNCTION", "Calls of a function in the kernel" },
		{ "kretprobe:FUNCTION", "Returns from it" },
		{ "mem:ADDRESS[/LENGTH][:rwx]", "Accesses to an address" },
	};
	cleanup_close int tracefs = -1;
	OWNED(error) absent = tracefs_open(&tracefs);

	if (!absent)
		TRY(tracefs_visit(tracefs, "*", "*", print_tracepoint, listing));
	for (size_t i = 0; i < ARRAY_SIZE(forms) && !listing->only_open; i++)
		TRY(print_entry(&(struct catalog_entry){ CATALOG_PROBE, forms[i][0],
							 .description = forms[i][1],
							 .is_form = true },
				listing));
	for (char **pattern = listing->patterns; *pattern; pattern++) {
		if (probe_kind_of(*pattern) == PROBE_KIND_MARKER)
			TRY(print_markers(listing, *pattern));
	}
	return !listing->count && text_starts_with(listing->patterns[0] ?: "", "tracepoint")
		       ? take(absent)
		       : NULL;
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
	TRY(print_traced(listing));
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
		 "A PATTERN is part of a name, a glob, or a kind: hw, sw, cache, pmu, pfm,\n"
		 "tracepoint or probe. usdt:PATH shows the static markers of a file.\n"
		 "One that starts with a model, such as 'skl::MEM_LOAD', finds that CPU's "
		 "events.\n\n",
	.flags = { flags },
	.run = run_list,
};
