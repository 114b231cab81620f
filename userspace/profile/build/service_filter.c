#include "profile/build/service_filter.h"

#include "stream/known_labels.h"
#include "target/resource.h"

struct error *service_filter_add_names(name_vector *services, const char *text)
{
	if (!*text)
		return error_create("--service needs a name");
	for (const char *part = text; *part; part += *part == ',') {
		size_t length = strcspn(part, ",");

		/* A longer one was stored cut. */
		TRY(name_vector_add(services, part, min_u64(length, resource_kept_length(part))));
		part += length;
	}
	/* A process may have put commas in its name. */
	return strchr(text, ',') ? name_vector_add(services, text, resource_kept_length(text))
				 : NULL;
}

static bool is_chosen(const struct service_filter *filter, const struct sample *sample)
{
	const char *service = label_set_find(sample->labels, SERVICE_LABEL).text;

	vector_for_each(name, filter->services) {
		if (strcmp(*name, service) == 0)
			return true;
	}
	return false;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct service_filter *filter = container_of(sink, struct service_filter, sink);

	if (event->kind == EVENT_SAMPLE && !is_chosen(filter, &event->sample)) {
		hash_map_remove(&filter->pids, event->pid);
		return NULL;
	}
	if (event->kind == EVENT_SAMPLE) {
		filter->has_passed_any = true;
		TRY_ALLOC(hash_map_insert(&filter->pids, event->pid));
	}
	/* These two kinds come before the sample that they describe. */
	if (event->kind == EVENT_RUNTIME && event->runtime.kind != RUNTIME_CODE &&
	    event->runtime.kind != RUNTIME_COMPILED_SAMPLE &&
	    !hash_map_find(&filter->pids, event->pid))
		return NULL;
	return sink_consume(sink->next, event);
}

struct service_filter service_filter(const name_vector *services)
{
	return (struct service_filter){ SINK(NULL, .consume = consume), services };
}

void service_filter_deinit(struct service_filter *filter)
{
	hash_map_deinit(&filter->pids);
}
