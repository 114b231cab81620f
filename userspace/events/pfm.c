#include "events/pfm.h"

#include <errno.h>
#include <perfmon/pfmlib_perf_event.h>
#include <string.h>

#include "common/dynamic_library.h"

struct libpfm {
	typeof(pfm_initialize) *initialize;
	typeof(pfm_strerror) *strerror;
	typeof(pfm_get_pmu_info) *get_pmu_info;
	typeof(pfm_get_event_next) *get_event_next;
	typeof(pfm_get_event_info) *get_event_info;
	typeof(pfm_get_event_attr_info) *get_event_attr_info;
	typeof(pfm_get_os_event_encoding) *get_os_event_encoding;
};

struct error *libpfm_create(struct libpfm **out)
{
	OWNED(libpfm) library = calloc(1, sizeof(*library));

	TRY_ALLOC(library);
#define ROW(name) DYNAMIC_SYMBOL(library, "pfm_", name)
	const struct dynamic_symbol symbols[] = { ROW(initialize),
						  ROW(strerror),
						  ROW(get_pmu_info),
						  ROW(get_event_next),
						  ROW(get_event_info),
						  ROW(get_event_attr_info),
						  ROW(get_os_event_encoding),
						  {} };
	struct error *error = dynamic_library_load("libpfm.so.4", "libpfm4", symbols);

	if (error)
		return error_wrap(error, "the CPU maker's event names need libpfm4");
	int status = library->initialize();

	if (status != PFM_SUCCESS)
		return error_create("libpfm4 cannot start: %s", library->strerror(status));
	*out = take(library);
	return NULL;
}

void libpfm_destroy(struct libpfm *library)
{
	free(library);
}

/* The length of "model::EVENT" without the unit masks and attributes that follow. */
static size_t base_length(const char *name)
{
	const char *separator = strstr(name, "::");
	size_t start = separator ? separator + 2 - name : 0;

	return start + strcspn(name + start, ":.");
}

struct error *libpfm_encode(const struct libpfm *library, const char *name,
			    struct perf_event_attr *attr)
{
	/* Every version of the struct starts with these fields, which end with config2. */
	struct perf_event_attr encoded = { .size = PERF_ATTR_SIZE_VER1 };
	pfm_perf_encode_arg_t argument = { .attr = &encoded, .size = sizeof(argument) };
	int status = library->get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3,
						    PFM_OS_PERF_EVENT_EXT, &argument);

	if (status == PFM_ERR_NOTFOUND)
		return error_from_errno(ENOENT, "libpfm4");
	if (status != PFM_SUCCESS)
		return error_create("%s; 'mixprof list %.*s' shows its unit masks",
				    library->strerror(status), (int)base_length(name), name);
	/* libpfm4 sets these unasked, and some PMUs refuse any exclusion. */
	if (!encoded.exclude_user && !encoded.exclude_kernel)
		encoded.exclude_hv = false;
	if (!strcasestr(name, ":mh"))
		encoded.exclude_guest = false;
	memcpy(attr, &encoded, PERF_ATTR_SIZE_VER1);
	return NULL;
}

/* Steps through the hardware PMUs of every model. Start `number` at 0. */
static bool next_pmu(const struct libpfm *library, int *number, pfm_pmu_info_t *pmu)
{
	/* The installed library may know more PMUs than the header that this was built with. */
	while (*number < 4 * PFM_PMU_MAX) {
		*pmu = (pfm_pmu_info_t){ .size = sizeof(*pmu) };
		if (library->get_pmu_info((*number)++, pmu) == PFM_SUCCESS &&
		    pmu->type != PFM_PMU_TYPE_OS_GENERIC)
			return true;
	}
	return false;
}

static bool is_word(const char *word, const char *text, size_t length)
{
	return strncasecmp(word, text, length) == 0 && !word[length];
}

bool libpfm_knows(const struct libpfm *library, const char *name)
{
	const char *separator = strstr(name, "::");
	const char *event = separator ? separator + 2 : name;
	pfm_pmu_info_t pmu;

	for (int number = 0; next_pmu(library, &number, &pmu);) {
		if (separator ? !is_word(pmu.name, name, separator - name)
			      : pmu.type != PFM_PMU_TYPE_CORE)
			continue;
		for (int index = pmu.first_event; index != -1;
		     index = library->get_event_next(index)) {
			pfm_event_info_t info = { .size = sizeof(info) };

			if (library->get_event_info(index, PFM_OS_NONE, &info) == PFM_SUCCESS &&
			    is_word(info.name, event, strcspn(event, ":.")))
				return true;
		}
	}
	return false;
}

struct visitor {
	struct error *(*visit)(const struct libpfm_event *, void *);
	void *context;
};

/* Visits each unit mask, or the event itself if it has none. */
static struct error *visit_event(const struct libpfm *library, const pfm_pmu_info_t *pmu, int index,
				 const struct visitor *visitor)
{
	pfm_event_info_t info = { .size = sizeof(info) };
	bool has_masks = false;
	char name[256];

	if (library->get_event_info(index, PFM_OS_PERF_EVENT, &info) != PFM_SUCCESS)
		return NULL;
	struct libpfm_event event = {
		.model = pmu->name,
		.name = info.name,
		.description = info.desc,
		.is_present = pmu->is_present,
		.is_core = pmu->type == PFM_PMU_TYPE_CORE,
	};

	for (int i = 0; i < info.nattrs; i++) {
		pfm_event_attr_info_t mask = { .size = sizeof(mask) };

		if (library->get_event_attr_info(index, i, PFM_OS_PERF_EVENT, &mask) ||
		    mask.type != PFM_ATTR_UMASK)
			continue;
		snprintf(name, sizeof(name), "%s:%s", info.name, mask.name);
		event.name = name;
		event.description = mask.desc;
		has_masks = true;
		TRY(visitor->visit(&event, visitor->context));
	}
	return has_masks ? NULL : visitor->visit(&event, visitor->context);
}

struct error *libpfm_visit(const struct libpfm *library, const char *other_model,
			   struct error *(*visit)(const struct libpfm_event *, void *),
			   void *context)
{
	pfm_pmu_info_t pmu;

	for (int number = 0; next_pmu(library, &number, &pmu);) {
		if (!pmu.is_present && !(other_model && strcasecmp(pmu.name, other_model) == 0))
			continue;
		for (int index = pmu.first_event; index != -1;
		     index = library->get_event_next(index))
			TRY(visit_event(library, &pmu, index, &(struct visitor){ visit, context }));
	}
	return NULL;
}
