#include "events/encode.h"

#include <ctype.h>
#include <errno.h>

#include "common/suggestion.h"
#include "common/text.h"
#include "events/names.h"
#include "events/pfm.h"

/* From Linux 5.13, the top half of a generic event's config chooses a PMU. */
#define PMU_TYPE_SHIFT 32

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && strchr(" \t'\"", end[-1]))
		*--end = '\0';
	return text + strspn(text, " \t'\"");
}

struct error *counter_terms_split(char *text, term_vector *terms)
{
	for (char *value; (value = strsep(&text, ","));) {
		struct counter_term term = { .name = trim(strsep(&value, "=")) };

		term.value = value ? trim(value) : NULL;
		if (term.name[0] || term.value)
			TRY_ALLOC(vector_push(terms, term));
	}
	return NULL;
}

struct error *counter_term_number(const struct counter_term *term, uint64_t *out)
{
	const char *text = term->value ? term->value : "1";
	char *end;

	errno = 0;
	*out = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	if (!isdigit((unsigned char)text[0]) || *end || errno)
		return error_create("'%s' takes a 64-bit number, not '%s'", term->name, text);
	return NULL;
}

/* "r20d1" or "r0x20d1". */
static bool parse_raw(const char *name, uint64_t *config)
{
	char *end;

	if (name[0] != 'r' || !isxdigit((unsigned char)name[1]))
		return false;
	errno = 0;
	*config = strtoull(name + 1, &end, 16);
	return !*end && !errno;
}

static bool parse_generic(const char *name, struct perf_event_attr *attr)
{
	const struct generic_event *generic = generic_event_find(name);
	uint64_t config;

	if (generic)
		config = generic->config;
	else if (!cache_event_parse(name, &config))
		return false;
	attr->type = generic ? generic->type : PERF_TYPE_HW_CACHE;
	attr->config = config;
	return true;
}

/*
 * Whether generic and raw events must say which core PMU they mean. On Arm the kernel chooses by
 * the CPU that an event is opened on, and before 6.6 it refuses an event that names one.
 */
static bool is_addressed_by_type(const struct pmu_table *pmus, const struct pmu *pmu)
{
	return pmus->core_count > 1 && pmu->is_core && text_starts_with(pmu->name, "cpu_");
}

static struct error *unknown_term(struct pmu_table *pmus, const struct pmu *pmu, const char *name)
{
	CLEANUP(vector_deinit) name_vector names = {};
	CLEANUP(buffer_deinit) struct buffer known = {};
	struct suggestion suggestion = { .word = name };

	TRY_ALLOC(vector_push(&names, "period") && vector_push(&names, "freq") &&
		  vector_push(&names, "name") && vector_push(&names, "config"));
	if (pmu)
		TRY(pmu_term_names(pmus, pmu, &names));
	vector_for_each(term, &names)
		buffer_printf(&known, "%s%s", known.size ? ", " : "the terms are ", *term);
	TRY_ALLOC(!known.failed);
	if (pmu)
		TRY(pmu_event_names(pmus, pmu, &names));
	vector_for_each(term, &names)
		suggestion_consider(&suggestion, *term);
	return suggestion_append(&suggestion, error_create("unknown term '%s'", name),
				 (const char *)known.data);
}

/* `pmu` may be NULL, which leaves only the terms that every event has. */
static struct error *set_term(struct pmu_table *pmus, const struct pmu *pmu,
			      const struct counter_term *term, struct perf_event_attr *attr)
{
	__u64 *field = strcmp(term->name, "config") == 0    ? &attr->config
		       : strcmp(term->name, "config1") == 0 ? &attr->config1
		       : strcmp(term->name, "config2") == 0 ? &attr->config2
							    : NULL;
	uint64_t value;

	if (!field && !(pmu && pmu_has_term(pmu, term->name)))
		return unknown_term(pmus, pmu, term->name);
	TRY(counter_term_number(term, &value));
	if (!field)
		return pmu_set_term(pmu, term->name, value, attr);
	*field = value;
	return NULL;
}

static bool has_term(const term_vector *terms, const char *name)
{
	vector_for_each(term, terms) {
		if (strcmp(term->name, name) == 0)
			return true;
	}
	return false;
}

/* Applies a sysfs event's definition, in which "?" marks a term that the user must give. */
static struct error *apply_definition(struct pmu_table *pmus, const struct pmu *pmu,
				      char *definition, const term_vector *given,
				      struct perf_event_attr *attr)
{
	CLEANUP(vector_deinit) term_vector terms = {};

	TRY(counter_terms_split(definition, &terms));
	vector_for_each(term, &terms) {
		if (has_term(given, term->name) || strcmp(term->name, "period") == 0)
			continue;
		if (term->value && strcmp(term->value, "?") == 0)
			return error_create("the term '%s' needs a value", term->name);
		TRY(set_term(pmus, pmu, term, attr));
	}
	return NULL;
}

/* Applies a word that names a whole event of `pmu`, and says whether it was one. */
static struct error *apply_event(struct pmu_table *pmus, const struct pmu *pmu, const char *word,
				 const term_vector *terms, struct perf_event_attr *attr,
				 bool *is_event)
{
	struct perf_event_attr generic = {};
	char definition[512];
	uint64_t raw;

	*is_event = true;
	if (pmu_read_event(pmu, word, definition, sizeof(definition)))
		return apply_definition(pmus, pmu, definition, terms, attr);
	if (parse_raw(word, &raw)) {
		attr->config = raw;
	} else if (pmu->is_core && parse_generic(word, &generic) &&
		   generic.type != PERF_TYPE_SOFTWARE) {
		attr->type = generic.type;
		attr->config = generic.config;
		if (is_addressed_by_type(pmus, pmu))
			attr->config |= (uint64_t)pmu->type << PMU_TYPE_SHIFT;
	} else {
		*is_event = false;
	}
	return NULL;
}

/* Applies `terms` on top of `attr`, and adds the result to the request. `pmu` may be NULL. */
static struct error *add_encoding(struct pmu_table *pmus, const struct pmu *pmu,
				  struct perf_event_attr attr, const term_vector *terms,
				  struct counter_request *request)
{
	CLEANUP(vector_deinit) term_vector settings = {};

	/* An event's name goes first wherever it was written, so that the other terms refine it. */
	vector_for_each(term, terms) {
		bool is_event = false;

		if (pmu && !term->value && !pmu_has_term(pmu, term->name))
			TRY(apply_event(pmus, pmu, term->name, terms, &attr, &is_event));
		if (!is_event)
			TRY_ALLOC(vector_push(&settings, *term));
	}
	vector_for_each(term, &settings)
		TRY(set_term(pmus, pmu, term, &attr));
	if (request->encoding_count == MAX_CORE_PMUS)
		return error_create("more than %d PMUs have this event; name one, as in PMU/EVENT/",
				    MAX_CORE_PMUS);
	request->encodings[request->encoding_count++] = (struct counter_encoding){
		.type = attr.type,
		.config = attr.config,
		.config1 = attr.config1,
		.config2 = attr.config2,
		.cpus = pmu ? pmu->cpus : NULL,
	};
	return NULL;
}

/* Adds a generic or raw event: once, or on a hybrid CPU once for each kind of core. */
static struct error *add_portable(struct pmu_table *pmus, const struct perf_event_attr *attr,
				  const term_vector *terms, struct counter_request *request)
{
	vector_for_each(pmu, &pmus->pmus) {
		struct perf_event_attr addressed = *attr;

		if (attr->type == PERF_TYPE_SOFTWARE || !is_addressed_by_type(pmus, pmu))
			continue;
		if (attr->type == PERF_TYPE_RAW)
			addressed.type = pmu->type;
		else
			addressed.config |= (uint64_t)pmu->type << PMU_TYPE_SHIFT;
		TRY(add_encoding(pmus, pmu, addressed, terms, request));
	}
	return request->encoding_count ? NULL : add_encoding(pmus, NULL, *attr, terms, request);
}

/* Adds a sysfs event from each PMU of one sort that has it. */
static struct error *add_named(struct pmu_table *pmus, bool is_core, const char *name,
			       const term_vector *terms, struct counter_request *request)
{
	vector_for_each(pmu, &pmus->pmus) {
		struct perf_event_attr attr = { .type = pmu->type };
		char definition[512];

		if (pmu->is_core != is_core ||
		    !pmu_read_event(pmu, name, definition, sizeof(definition)))
			continue;
		TRY(apply_definition(pmus, pmu, definition, terms, &attr));
		TRY(add_encoding(pmus, pmu, attr, terms, request));
	}
	return NULL;
}

struct error *counter_encode(struct pmu_table *pmus, const char *name, const term_vector *terms,
			     struct counter_request *request)
{
	const struct pmu *pmu = pmu_table_find(pmus, name);
	struct perf_event_attr attr = {};
	uint64_t raw;

	if (parse_generic(name, &attr))
		return add_portable(pmus, &attr, terms, request);
	if (parse_raw(name, &raw)) {
		attr.type = PERF_TYPE_RAW;
		attr.config = raw;
		return add_portable(pmus, &attr, terms, request);
	}
	if (pmu) {
		attr.type = pmu->type;
		return add_encoding(pmus, pmu, attr, terms, request);
	}
	TRY(add_named(pmus, true, name, terms, request));
	if (!request->encoding_count)
		TRY(add_named(pmus, false, name, terms, request));
	return request->encoding_count ? NULL : error_from_errno(ENOENT, "%s", name);
}

struct other_cores {
	struct pmu_table *pmus;
	const struct libpfm *library;
	const char *name;
	const term_vector *terms;
	struct counter_request *request;
	const char *last_model;
};

/* libpfm4 gives a bare name to the first model that has it. Other kinds of core may too. */
static struct error *add_other_core(const struct libpfm_event *event, void *context)
{
	struct other_cores *search = context;
	struct perf_event_attr attr = {};
	char name[512];

	if (!event->is_core || event->model == search->last_model)
		return NULL;
	search->last_model = event->model;
	snprintf(name, sizeof(name), "%s::%s", event->model, search->name);
	OWNED(error) absent = libpfm_encode(search->library, name, &attr);

	if (absent)
		return NULL;
	for (uint32_t i = 0; i < search->request->encoding_count; i++) {
		if (search->request->encodings[i].type == attr.type)
			return NULL;
	}
	return add_encoding(search->pmus, pmu_table_find_type(search->pmus, attr.type), attr,
			    search->terms, search->request);
}

struct error *counter_encode_libpfm(struct pmu_table *pmus, const char *name,
				    const term_vector *terms, struct counter_request *request)
{
	struct perf_event_attr attr = {};
	OWNED(libpfm) library = NULL;
	OWNED(error) missing = libpfm_create(&library);

	/* Without the library, a typo in one of perf's names should still get its suggestion. */
	if (missing && !strpbrk(name, "_:."))
		return error_from_errno(ENOENT, "%s", name);
	if (missing)
		return take(missing);
	TRY(libpfm_encode(library, name, &attr));
	TRY(add_encoding(pmus, pmu_table_find_type(pmus, attr.type), attr, terms, request));
	request->info.attr = attr;
	request->has_privilege_modifier = attr.exclude_user || attr.exclude_kernel;
	if (pmus->core_count < 2 || strstr(name, "::"))
		return NULL;
	struct other_cores search = { pmus, library, name, terms, request, NULL };

	return libpfm_visit(library, NULL, add_other_core, &search);
}
