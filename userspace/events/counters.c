/*
 * list  = item {"," item}
 * item  = event | "{" event {"," event} "}" [":" modifiers]
 * event = name ["/" terms "/" | "/" frequency] [[":"] modifiers]
 */
#include "events/counters.h"

#include <ctype.h>
#include <errno.h>

#include "common/text.h"
#include "events/catalog.h"
#include "events/encode.h"
#include "events/names.h"

#define SPACES " \t\n"
#define LONGEST_EVENT 1000

struct parser {
	struct counter_list *list;
	struct pmu_table pmus;
	const char *next;
	bool is_in_group;
	uint32_t leader;
};

void counter_list_deinit(struct counter_list *list)
{
	vector_deinit(&list->requests);
	intern_table_deinit(&list->strings);
}

/* The first "u", "k" or "h" excludes the modes that are not named. Later ones add theirs back. */
static void include_mode(struct counter_request *request, char mode)
{
	struct perf_event_attr *attr = &request->info.attr;

	if (!request->has_privilege_modifier)
		attr->exclude_user = attr->exclude_kernel = attr->exclude_hv = true;
	request->has_privilege_modifier = true;
	attr->exclude_user &= mode != 'u';
	attr->exclude_kernel &= mode != 'k';
	attr->exclude_hv &= mode != 'h';
}

static struct error *apply_modifiers(struct counter_request *request, const char *modifiers)
{
	struct perf_event_attr *attr = &request->info.attr;

	for (const char *letter = modifiers; *letter; letter++) {
		switch (*letter) {
		case 'u':
		case 'k':
		case 'h':
			include_mode(request, *letter);
			break;
		case 'G':
		case 'H':
			attr->exclude_host = !strchr(modifiers, 'H');
			attr->exclude_guest = !strchr(modifiers, 'G');
			break;
		case 'I':
			attr->exclude_idle = true;
			break;
		case 'p':
			if (attr->precise_ip == 3)
				return error_create("the highest precise level is 'ppp'");
			attr->precise_ip++;
			break;
		case 'P':
			request->wants_best_precision = true;
			break;
		case 'S':
			request->info.is_read = true;
			break;
		case 'D':
			attr->pinned = true;
			break;
		case 'e':
			attr->exclusive = true;
			break;
		case ':':
			break;
		default:
			return error_create(
				"unknown modifier in '%s'; the modifiers are " COUNTER_MODIFIERS,
				modifiers);
		}
	}
	return NULL;
}

static struct error *set_rate(struct perf_event_attr *attr, const struct counter_term *term)
{
	bool is_frequency = strcmp(term->name, "freq") == 0;
	uint64_t rate;

	if (attr->sample_period && attr->freq != is_frequency)
		return error_create("it has both a period and a frequency; give one");
	TRY(counter_term_number(term, &rate));
	if (!term->value || rate == 0 || rate > INT64_MAX)
		return error_create("'%s' takes a number from 1 to 2^63 - 1", term->name);
	attr->freq = is_frequency;
	attr->sample_period = rate;
	return NULL;
}

/* The parts of one event's text. */
struct event_text {
	char storage[LONGEST_EVENT + 1];
	char *name; /* may still end in modifiers */
	const char *modifiers;
	const char *label;      /* from name=, or NULL */
	term_vector terms;      /* those that say what to count */
	term_vector rate_terms; /* period= and freq= */
	bool has_terms;
};

static void event_text_deinit(struct event_text *event)
{
	vector_deinit(&event->terms);
	vector_deinit(&event->rate_terms);
}

static struct error *sort_terms(struct event_text *event, char *text)
{
	CLEANUP(vector_deinit) term_vector terms = {};

	TRY(counter_terms_split(text, &terms));
	vector_for_each(term, &terms) {
		if (strcmp(term->name, "period") == 0 || strcmp(term->name, "freq") == 0)
			TRY_ALLOC(vector_push(&event->rate_terms, *term));
		else if (strcmp(term->name, "name") == 0 && term->value && term->value[0])
			event->label = term->value;
		else if (strcmp(term->name, "call-graph") != 0) /* stacks are always on */
			TRY_ALLOC(vector_push(&event->terms, *term));
	}
	return NULL;
}

/* Whether a slash starts the Mono log profiler's "/FREQUENCY". No term starts with a digit. */
static bool is_frequency_suffix(const char *slash)
{
	return isdigit((unsigned char)slash[1]);
}

/* How much of an event's text has slashes that start neither terms nor a frequency. */
static size_t prefix_length(const char *text)
{
	if (!text_starts_with(text, "mem:"))
		return probe_prefix_length(text);
	size_t length = strcspn(text, "/,{}");

	return length + (text[length] == '/' && is_frequency_suffix(text + length));
}

static struct error *split_event(struct event_text *event, const char *text)
{
	snprintf(event->storage, sizeof(event->storage), "%s", text);
	event->name = event->storage;
	event->modifiers = "";
	char *slash = strchr(event->storage + prefix_length(text), '/');

	if (!slash)
		return NULL;
	bool is_frequency = is_frequency_suffix(slash);
	char *end = slash + 1 + strcspn(slash + 1, is_frequency ? "/:" : "/");

	if (!*end && !is_frequency)
		return error_create("its terms lack the closing '/'");
	event->modifiers = *end ? end + 1 : end;
	*slash = *end = '\0';
	event->has_terms = !is_frequency;
	if (event->has_terms)
		return sort_terms(event, slash + 1);
	TRY_ALLOC(vector_push(&event->rate_terms, (struct counter_term){ "freq", slash + 1 }));
	return NULL;
}

/*
 * libpfm4 also separates with colons, and its attributes can look like perf's modifiers. It gets
 * the longest prefix that it accepts, and `modifiers` is set to the rest.
 */
static struct error *encode_libpfm(struct parser *parser, struct event_text *event,
				   struct counter_request *request, const char **modifiers)
{
	char name[LONGEST_EVENT + 1];

	snprintf(name, sizeof(name), "%s", event->name);
	for (;;) {
		OWNED(error)
		error = counter_encode_libpfm(&parser->pmus, name, &event->terms, request);
		char *colon = strrchr(name, ':');

		*modifiers = event->name + strlen(name);
		if (!error)
			return NULL;
		if (!colon || colon[1 + strspn(colon + 1, COUNTER_MODIFIERS)]) {
			event->name[strlen(name)] = '\0';
			return take(error);
		}
		*colon = '\0';
	}
}

static struct error *unknown_pmu(const struct pmu_table *pmus, const char *name)
{
	CLEANUP(buffer_deinit) struct buffer known = {};

	buffer_printf(&known, "%s", pmus->pmus.count ? "it has" : "sysfs lists none");
	vector_for_each(pmu, &pmus->pmus)
		buffer_printf(&known, "%s %s", pmu == pmus->pmus.items ? "" : ",", pmu->name);
	TRY_ALLOC(!known.failed);
	return error_create("this machine has no PMU named '%s'; %s", name, (char *)known.data);
}

static struct error *apply_settings(struct counter_request *request, const struct event_text *event,
				    const char *modifiers)
{
	TRY(apply_modifiers(request, modifiers));
	TRY(apply_modifiers(request, event->modifiers));
	vector_for_each(term, &event->rate_terms)
		TRY(set_rate(&request->info.attr, term));
	return NULL;
}

static struct error *encode_event(struct parser *parser, struct event_text *event,
				  struct counter_request *request)
{
	char name[LONGEST_EVENT + 1];
	size_t length = strcspn(event->name, ":");
	const char *modifiers = event->name + length;

	snprintf(name, sizeof(name), "%.*s", (int)length, event->name);
	bool is_bare_pmu = !event->has_terms && pmu_table_find(&parser->pmus, name);
	OWNED(error)
	error = text_starts_with(modifiers, "::") || is_bare_pmu
			? error_from_errno(ENOENT, "%s", name)
			: counter_encode(&parser->pmus, name, &event->terms, request);

	if (error && error->code == ENOENT) {
		error_destroy(error);
		error = encode_libpfm(parser, event, request, &modifiers);
	}
	if (error && error->code == ENOENT && event->terms.count)
		return unknown_pmu(&parser->pmus, name);
	if (error)
		return take(error);
	if (request->encodings[0].type == PERF_TYPE_TRACEPOINT)
		return error_create("write a tracepoint as SYSTEM:NAME");
	return apply_settings(request, event, modifiers);
}

/* The text as it was typed, but with Mono's spellings turned into perf's. */
static const char *event_label(struct parser *parser, const struct event_text *event,
			       const char *text)
{
	char label[2 * LONGEST_EVENT];
	int length = strcspn(text, ":/");
	const char *slash = strchr(text, '/');

	if (event->label)
		return intern_copy(&parser->list->strings, event->label);
	snprintf(label, sizeof(label), "%.*s", length, text);
	const struct generic_event *generic = generic_event_find(label);
	bool is_mono = generic && generic->mono_name && !strcasecmp(generic->mono_name, label);
	int used = is_mono ? snprintf(label, sizeof(label), "%s", generic->name) : length;

	if (slash && is_frequency_suffix(slash))
		snprintf(label + used, sizeof(label) - used, "%s%s%s", event->name + length,
			 event->modifiers[0] && event->modifiers[0] != ':' ? ":" : "",
			 event->modifiers);
	else
		snprintf(label + used, sizeof(label) - used, "%s", text + length);
	return intern_copy(&parser->list->strings, label);
}

static struct error *add_call_event(struct parser *parser, const struct event_text *event,
				    enum counter_kind kind)
{
	struct counter_list *list = parser->list;
	struct counter_info counters[MAX_COUNTERS_OF_KIND];
	size_t count = counters_of_kind(kind, list->requests.count, counters);

	if (parser->is_in_group)
		return error_create("it cannot be part of a group");
	if (event->terms.count || event->label || *event->modifiers || strchr(event->name, ':'))
		return error_create(
			"it takes no modifiers or terms, other than the period of alloc");
	vector_for_each(term, &event->rate_terms) {
		TRY(set_rate(&counters[0].attr, term));
		if (kind != COUNTER_ALLOCATION || counters[0].attr.freq)
			return error_create(
				kind == COUNTER_ALLOCATION
					? "its rate is a period in bytes, not a frequency"
					: "every one is recorded, so it takes no rate");
	}
	vector_for_each(request, &list->requests) {
		if (request->info.kind == kind)
			return error_create("it is given twice");
	}
	if (list->requests.count + count > MAX_COUNTERS)
		return error_create("a recording has at most %d events", MAX_COUNTERS);
	for (size_t i = 0; i < count; i++)
		TRY_ALLOC(vector_push(&list->requests, (struct counter_request){ counters[i] }));
	return NULL;
}

static struct error *add_request(struct parser *parser, struct counter_request request)
{
	struct counter_list *list = parser->list;

	if (list->requests.count == MAX_COUNTERS)
		return error_create("a recording has at most %d events", MAX_COUNTERS);
	for (uint32_t i = 0; i < request.encoding_count; i++) {
		const char **cpus = &request.encodings[i].cpus;

		if (*cpus)
			TRY_ALLOC(*cpus = intern_copy(&list->strings, *cpus));
	}
	request.info.leader = parser->is_in_group ? parser->leader : list->requests.count;
	request.info.attr.size = sizeof(request.info.attr);
	request.info.attr.type = request.encodings[0].type;
	request.info.attr.config = request.encodings[0].config;
	request.info.attr.config1 = request.encodings[0].config1;
	request.info.attr.config2 = request.encodings[0].config2;
	TRY_ALLOC(request.info.name);
	counter_classify(&request.info);
	TRY_ALLOC(vector_push(&list->requests, request));
	return NULL;
}

/* Adds nothing unless it names tracepoints, a probe or a breakpoint. */
static struct error *add_traced_events(struct parser *parser, struct event_text *event)
{
	CLEANUP(vector_deinit) counter_request_vector found = {};
	struct counter_list *list = parser->list;
	const char *modifiers;

	TRY(trace_events_find(event->name, list->requests.count, &list->strings, &found,
			      &modifiers));
	if (found.count && event->terms.count)
		return error_create("its only terms are period and name");
	vector_for_each(request, &found) {
		char name[2 * LONGEST_EVENT];

		snprintf(name, sizeof(name), "%s%s%s", request->info.name, *modifiers ? ":" : "",
			 modifiers);
		request->info.name = intern_copy(
			&list->strings, event->label && found.count == 1 ? event->label : name);
		TRY(apply_settings(request, event, modifiers));
		TRY(add_request(parser, *request));
	}
	return NULL;
}

static struct error *add_event(struct parser *parser, const char *text)
{
	CLEANUP(event_text_deinit) struct event_text event = {};
	struct counter_request request = {};
	size_t count = parser->list->requests.count;
	OWNED(error) error = split_event(&event, text) ?: add_traced_events(parser, &event);
	char name[LONGEST_EVENT + 1];

	if (error)
		return error_wrap(take(error), "bad event '%s'", text);
	if (parser->list->requests.count > count)
		return NULL;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(text, ":/"), text);
	const struct call_event *call = call_event_find(name);

	/* "lock:contention_begin" is a tracepoint. */
	if (call && text[strlen(name)] == ':' &&
	    event.name[strlen(name) + strspn(event.name + strlen(name), ":" COUNTER_MODIFIERS)])
		call = NULL;
	error = call ? add_call_event(parser, &event, call->kind)
		     : encode_event(parser, &event, &request);
	if (error && error->code == ENOENT)
		return trace_events_explain(event.name)
			       ?: catalog_unknown_event(&parser->pmus, event.name);
	if (error)
		return error_wrap(take(error), "bad event '%s'", text);
	request.info.name = event_label(parser, &event, text);
	return call ? NULL : add_request(parser, request);
}

static bool skip(struct parser *parser, char character)
{
	parser->next += strspn(parser->next, SPACES);
	if (*parser->next != character)
		return false;
	parser->next++;
	return true;
}

/* Copies out the text up to the next comma or brace that is not between slashes. */
static struct error *take_word(struct parser *parser, char word[static LONGEST_EVENT + 1])
{
	const char *start = parser->next + strspn(parser->next, SPACES);
	const char *end = start + prefix_length(start);

	end += strcspn(end, "/,{}" LIST_MARK FILTER_MARK);

	if (*end == '/' && !is_frequency_suffix(end))
		end = strchrnul(end + 1, '/');
	end += strcspn(end, ",{}" LIST_MARK FILTER_MARK);
	parser->next = end;
	while (end > start && strchr(SPACES, end[-1]))
		end--;
	if (end - start > LONGEST_EVENT)
		return error_create("an event has at most %d characters", LONGEST_EVENT);
	snprintf(word, LONGEST_EVENT + 1, "%.*s", (int)(end - start), start);
	return NULL;
}

static struct error *parse_event(struct parser *parser)
{
	char text[LONGEST_EVENT + 1] = "";

	TRY(take_word(parser, text));
	if (*parser->next == '{')
		return error_create("a group cannot start inside an event or another group");
	if (!text[0])
		return error_create("an event's name is missing");
	return add_event(parser, text);
}

static struct error *parse_filter(struct parser *parser, size_t first)
{
	struct counter_list *list = parser->list;
	int length = strcspn(parser->next, FILTER_MARK);
	bool is_used = false;

	for (size_t i = first; i < list->requests.count; i++) {
		struct counter_request *request = &list->requests.items[i];
		CLEANUP(buffer_deinit) struct buffer text = {};

		if (!request->info.trace_format)
			continue;
		if (request->filter)
			buffer_printf(&text, "(%s) && (%.*s)", request->filter, length,
				      parser->next);
		else
			buffer_printf(&text, "%.*s", length, parser->next);
		TRY_ALLOC(!text.failed &&
			  (request->filter = intern_copy(&list->strings, (const char *)text.data)));
		is_used = true;
	}
	parser->next += length + (parser->next[length] != '\0');
	return is_used ? NULL : error_create("--filter must follow a tracepoint or a probe");
}

static struct error *parse_item(struct parser *parser)
{
	struct counter_list *list = parser->list;
	uint32_t leader = list->requests.count;
	char modifiers[LONGEST_EVENT + 1] = "";
	bool is_group = skip(parser, '{');
	bool is_read = false;

	parser->is_in_group = is_group;
	parser->leader = leader;
	do
		TRY(parse_event(parser));
	while (is_group && skip(parser, ','));
	if (is_group && !skip(parser, '}'))
		return error_create("a group lacks its closing '}'");
	if (is_group)
		TRY(take_word(parser, modifiers));

	for (size_t i = leader; i < list->requests.count; i++) {
		TRY(apply_modifiers(&list->requests.items[i], modifiers));
		is_read |= list->requests.items[i].info.is_read;
	}
	for (size_t i = leader; i < list->requests.count; i++) {
		struct counter_info *info = &list->requests.items[i].info;

		info->is_read = is_read && list->requests.count - leader > 1;
		/* The kernel takes these only from a leader. */
		info->attr.pinned &= i == leader;
		info->attr.exclusive &= i == leader;
	}
	return NULL;
}

static struct error *parse_list(struct parser *parser)
{
	TRY(pmu_table_load(&parser->pmus, parser->list->pmu_folder));
	do {
		size_t first = parser->list->requests.count;

		do
			TRY(parse_item(parser));
		while (skip(parser, ','));
		while (skip(parser, *FILTER_MARK))
			TRY(parse_filter(parser, first));
	} while (skip(parser, *LIST_MARK));
	if (*parser->next)
		return error_create("the list of events has a stray '%c'", *parser->next);
	return NULL;
}

struct error *counter_list_parse(struct counter_list *list, const char *text)
{
	struct parser parser = { .list = list, .next = text };
	size_t count = list->requests.count;
	struct error *error = parse_list(&parser);

	pmu_table_deinit(&parser.pmus);
	if (error)
		list->requests.count = count;
	return error;
}

struct error *counter_list_mark_user_only(struct counter_list *list, struct counter_info *info)
{
	char name[512];
	const char *colon = strrchr(info->name, ':');
	bool has_modifiers = colon && colon[strspn(colon + 1, "pPSGH") + 1] == '\0';
	bool ends_in_terms = info->name[strlen(info->name) - 1] == '/';

	snprintf(name, sizeof(name), "%s%su", info->name,
		 has_modifiers || ends_in_terms ? "" : ":");
	info->name = intern_copy(&list->strings, name);
	return info->name ? NULL : error_no_memory();
}
