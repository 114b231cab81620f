#include "events/traced.h"

#include <linux/hw_breakpoint.h>

#include "common/suggestion.h"
#include "common/text.h"
#include "events/trace/tracefs.h"
#include "stream/trace_format.h"

/* The kernel numbers its own events from 1, in 16 bits. */
#define FIRST_PROBE_ID (UINT16_MAX - MAX_COUNTERS)
#define LOWER_CASE_NAME "abcdefghijklmnopqrstuvwxyz0123456789_-*?[]"

struct search {
	int tracefs;
	struct intern_table *strings;
	counter_request_vector *requests;
};

static struct error *add_request(struct search *search, struct counter_request request,
				 const char *name, const char *system, const struct buffer *format)
{
	if (search->requests->count == MAX_COUNTERS)
		return error_create("it matches more than the %d events that a recording can have",
				    MAX_COUNTERS);
	TRY_ALLOC(!format->failed && (request.info.name = intern_copy(search->strings, name)) &&
		  (request.info.trace_system = intern_copy(search->strings, system)) &&
		  (request.info.trace_format =
			   intern_copy(search->strings, (const char *)format->data)));
	request.encodings[request.encoding_count++] =
		(struct counter_encoding){ PERF_TYPE_TRACEPOINT,
					   trace_format_id(request.info.trace_format) };
	TRY_ALLOC(vector_push(search->requests, request));
	return NULL;
}

static struct error *add_tracepoint(const char *name, void *context)
{
	CLEANUP(buffer_deinit) struct buffer format = {};
	cleanup_free char *system = strndup(name, strcspn(name, ":"));
	struct search *search = context;

	TRY_ALLOC(system);
	TRY(tracefs_read_format(search->tracefs, name, &format));
	return add_request(search, (struct counter_request){}, name, system, &format);
}

static struct error *add_probe(struct search *search, const char *name, uint32_t index)
{
	CLEANUP(vector_deinit) probe_place_vector places = {};
	CLEANUP(buffer_deinit) struct buffer format = {};
	struct counter_request request = { .probe = probe_kind_of(name) };

	TRY(probe_find_places(name, search->strings, &places));
	probe_write_format(name, FIRST_PROBE_ID + index, &places, &format);

	uint32_t id = intern(search->strings, places.items, places.count * sizeof(*places.items));

	TRY_ALLOC(id != INTERN_FAILED);
	request.places = intern_get(search->strings, id);
	request.place_count = places.count;
	return add_request(search, request, name, probe_kind_name(request.probe), &format);
}

/* perf's mem:ADDRESS[/LENGTH][:ACCESS]. */
static struct error *add_breakpoint(struct search *search, char *name, const char **modifiers)
{
	struct counter_request request = { .encoding_count = 1 };
	struct counter_encoding *encoding = request.encodings;
	const char *start = name + strlen("mem:");
	char *rest;

	*encoding = (struct counter_encoding){ PERF_TYPE_BREAKPOINT,
					       .config1 = strtoull(start, &rest, 0) };
	if (rest == start)
		return error_create("write mem:ADDRESS[/LENGTH][:rwx], as in mem:0x404040/8:w");
	if (*rest == '/' && !((encoding->config2 = strtoull(rest + 1, &rest, 0)) - 1 < 8))
		return error_create("a breakpoint covers 1 to 8 bytes");
	size_t length = *rest == ':' ? strspn(rest + 1, "rwx") : 0;

	for (size_t i = 1; i <= length; i++)
		request.info.attr.bp_type |= rest[i] == 'r'   ? HW_BREAKPOINT_R
					     : rest[i] == 'w' ? HW_BREAKPOINT_W
							      : HW_BREAKPOINT_X;
	rest += length + (length > 0);
	if (*rest && *rest != ':')
		return error_create("the access is any of r, w and x, and '%s' is none", rest);
	if (!request.info.attr.bp_type)
		request.info.attr.bp_type = HW_BREAKPOINT_RW;
	if (!encoding->config2)
		encoding->config2 = request.info.attr.bp_type == HW_BREAKPOINT_X
					    ? sizeof(long)
					    : HW_BREAKPOINT_LEN_4;
	*modifiers = rest + (*rest == ':');
	*rest = '\0';
	TRY_ALLOC((request.info.name = intern_copy(search->strings, name)) &&
		  vector_push(search->requests, request));
	return NULL;
}

static bool is_like_tracepoint(const char *name)
{
	const char *colon = name + strspn(name, LOWER_CASE_NAME);

	return colon > name && *colon == ':' &&
	       colon[1 + strspn(colon + 1, COUNTER_MODIFIERS ":")] && colon[1] != ':' &&
	       !strchr(colon, '.');
}

struct error *trace_events_find(char *name, uint32_t index, struct intern_table *strings,
				counter_request_vector *requests, const char **modifiers)
{
	struct search search = { -1, strings, requests };

	*modifiers = "";
	if (probe_kind_of(name)) {
		char *colon = strrchr(name, ':');

		/* A function's name can hold "::". */
		if (colon > name + probe_prefix_length(name) && colon[-1] != ':' &&
		    (!strcmp(colon, ":u") || !strcmp(colon, ":k"))) {
			*modifiers = colon + 1;
			*colon = '\0';
		}
		return add_probe(&search, name, index);
	}
	if (text_starts_with(name, "mem:"))
		return add_breakpoint(&search, name, modifiers);
	if (!is_like_tracepoint(name))
		return NULL;
	error_destroy(tracefs_open(&search.tracefs));
	cleanup_close int tracefs = search.tracefs;
	cleanup_free char *copy = strdup(name);
	char *rest = copy;

	TRY_ALLOC(copy);
	const char *system = strsep(&rest, ":");
	const char *event = strsep(&rest, ":");

	*modifiers = rest ? name + (rest - copy) : "";
	return tracefs < 0 ? NULL : tracefs_visit(tracefs, system, event, add_tracepoint, &search);
}

static struct error *consider(const char *tracepoint, void *suggestion)
{
	suggestion_consider(suggestion, tracepoint);
	return NULL;
}

struct error *trace_events_explain(const char *name)
{
	struct suggestion suggestion = { .word = name };
	cleanup_close int tracefs = -1;

	if (!is_like_tracepoint(name))
		return NULL;
	struct error *error = tracefs_open(&tracefs);

	if (error)
		return error_wrap(error, "unknown event '%s'", name);
	TRY(tracefs_visit(tracefs, "*", "*", consider, &suggestion));
	return suggestion_append(
		&suggestion,
		error_create("unknown event '%s': this kernel has no such tracepoint", name),
		"'mixprof list tracepoint' shows those that it has");
}
