#include "events/catalog.h"

#include "common/suggestion.h"
#include "events/names.h"
#include "events/pfm.h"

#define LONGEST_NAME 512

struct visitor {
	struct error *(*visit)(const struct catalog_entry *, void *);
	void *context;
};

static struct error *visit_generic(const struct visitor *visitor)
{
	struct cache_event cache;

	for (size_t i = 0; i < generic_event_count; i++) {
		const struct generic_event *event = &generic_events[i];
		struct catalog_entry entry = {
			.kind = event->type == PERF_TYPE_HARDWARE ? CATALOG_HARDWARE
								  : CATALOG_SOFTWARE,
			.name = event->name,
			.aliases = { event->alias, event->mono_name },
			.description = event->description,
		};

		TRY(visitor->visit(&entry, visitor->context));
	}
	for (size_t i = 0; i < call_event_count; i++) {
		struct catalog_entry entry = { CATALOG_CALL, call_events[i].name,
					       .description = call_events[i].description };

		TRY(visitor->visit(&entry, visitor->context));
	}
	for (unsigned position = 0; cache_event_next(&position, &cache);) {
		struct catalog_entry entry = {
			.kind = CATALOG_CACHE,
			.name = cache.name,
			.description = cache.description,
		};

		TRY(visitor->visit(&entry, visitor->context));
	}
	return NULL;
}

static struct error *visit_pmu(struct pmu_table *pmus, const struct pmu *pmu,
			       const struct visitor *visitor)
{
	CLEANUP(vector_deinit) name_vector events = {};
	char name[LONGEST_NAME];
	char terms[LONGEST_NAME];

	TRY(pmu_event_names(pmus, pmu, &events));
	vector_for_each(event, &events) {
		struct catalog_entry entry = {
			.kind = CATALOG_SYSFS,
			.name = name,
			.aliases = { *event },
			.description = terms,
		};

		snprintf(name, sizeof(name), "%s/%s/", pmu->name, *event);
		if (pmu_read_event(pmu, *event, terms, sizeof(terms)))
			TRY(visitor->visit(&entry, visitor->context));
	}
	return NULL;
}

static struct error *visit_libpfm_event(const struct libpfm_event *event, void *context)
{
	const struct visitor *visitor = context;
	char name[LONGEST_NAME];
	struct catalog_entry entry = {
		.kind = CATALOG_LIBPFM,
		.name = name,
		.aliases = { event->name },
		.description = event->description,
		.is_foreign = !event->is_present,
	};

	snprintf(name, sizeof(name), "%s::%s", event->model, event->name);
	return visitor->visit(&entry, visitor->context);
}

struct error *catalog_visit(struct pmu_table *pmus, const char *other_model,
			    struct error *(*visit)(const struct catalog_entry *, void *),
			    void *context)
{
	struct visitor visitor = { visit, context };
	OWNED(libpfm) library = NULL;

	TRY(visit_generic(&visitor));
	vector_for_each(pmu, &pmus->pmus)
		TRY(visit_pmu(pmus, pmu, &visitor));
	error_destroy(libpfm_create(&library));
	return library ? libpfm_visit(library, other_model, visit_libpfm_event, &visitor) : NULL;
}

static struct error *consider_entry(const struct catalog_entry *entry, void *suggestion)
{
	suggestion_consider(suggestion, entry->name);
	for (size_t i = 0; i < ARRAY_SIZE(entry->aliases); i++)
		suggestion_consider(suggestion, entry->aliases[i]);
	return NULL;
}

static bool is_of_another_cpu(const char *name)
{
	OWNED(libpfm) library = NULL;

	error_destroy(libpfm_create(&library));
	return library && libpfm_knows(library, name);
}

struct error *catalog_unknown_event(struct pmu_table *pmus, const char *name)
{
	struct suggestion suggestion = { .word = name };

	if (strcmp(name, "mem-loads") == 0 || strcmp(name, "mem-stores") == 0)
		return error_create(
			"no PMU here has the event '%s'; a virtual machine's seldom does", name);
	TRY(catalog_visit(pmus, NULL, consider_entry, &suggestion));
	if ((!suggestion.best[0] || suggestion.distance > 0) && is_of_another_cpu(name))
		return error_create("event '%s' belongs to another model of CPU; 'mixprof list' "
				    "shows the events here",
				    name);
	return suggestion_append(&suggestion, error_create("unknown event '%s'", name),
				 "'mixprof list' shows the events here");
}
