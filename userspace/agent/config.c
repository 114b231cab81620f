#include "agent/config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"
#include "events/counters.h"

#define SIZE_LIMIT (1 << 20)
#define LINE_LIMIT 4096
#define HIGHEST_RATE 100000
#define BLANKS " \t"
#define SECTION_START "[service"

void config_events_deinit(config_event_vector *events)
{
	vector_for_each(event, events)
		free(event->text);
	vector_deinit(events);
}

static void section_deinit(struct config_section *section)
{
	name_vector_deinit(&section->services);
	config_events_deinit(&section->events);
}

void config_deinit(struct config *config)
{
	name_vector_deinit(&config->included);
	name_vector_deinit(&config->excluded);
	section_deinit(&config->defaults);
	vector_for_each(section, &config->sections)
		section_deinit(section);
	vector_deinit(&config->sections);
}

static char *trim(char *text)
{
	char *start = text + strspn(text, BLANKS);

	for (char *end = start + strlen(start); end > start && strchr(BLANKS, end[-1]);)
		*--end = '\0';
	return start;
}

size_t config_events_find(const config_event_vector *events, const char *text)
{
	size_t i = 0;

	while (i < events->count && strcmp(events->items[i].text, text) != 0)
		i++;
	return i;
}

struct error *config_events_put(config_event_vector *events, struct config_event event)
{
	if (config_events_find(events, event.text) < events->count)
		return NULL;
	if (events->count == MAX_COUNTERS)
		return error_create("there can be at most %d events", MAX_COUNTERS);
	TRY_ALLOC(vector_reserve(events, events->count + 1) && (event.text = strdup(event.text)));
	events->items[events->count++] = event;
	return NULL;
}

static struct error *add_event(config_event_vector *events, const char *text, size_t length,
			       unsigned int line)
{
	CLEANUP(counter_list_deinit) struct counter_list list = {};
	cleanup_free char *copy = strndup(text, length);

	TRY_ALLOC(copy);
	char *name = trim(copy);

	if (strcmp(name, OFF_CPU_EVENT) != 0)
		TRY(counter_list_parse(&list, name));
	return config_events_put(events, (struct config_event){ name, list.requests.count, line });
}

/* Groups and terms have commas too, so an event ends at the first comma where it is whole. */
struct error *config_events_parse(config_event_vector *events, const char *text, unsigned int line)
{
	for (const char *end = text;; end++) {
		end = strchrnul(end, ',');

		struct error *error = add_event(events, text, end - text, line);

		if (error && (!*end || text + strcspn(text, "{/") > end))
			return error;
		if (!*end)
			return NULL;
		text = error ? text : end + 1;
		error_destroy(error);
	}
}

static struct error *add_patterns(name_vector *patterns, const char *text)
{
	cleanup_free char *copy = strdup(text);
	size_t count = patterns->count;

	TRY_ALLOC(copy);
	for (char *rest = copy, *pattern; (pattern = strsep(&rest, ","));) {
		pattern = trim(pattern);
		if (strpbrk(pattern, BLANKS "\"'"))
			return error_create("names have commas between them and no quotes, and a "
					    "space in one is written as ?, unlike in <%s>",
					    pattern);
		TRY(name_vector_add(patterns, pattern, strlen(pattern)));
	}
	return patterns->count > count ? NULL : error_create("name at least one service");
}

static struct error *set_rate(struct config_section *section, const char *text, unsigned int line)
{
	char *end;
	unsigned long rate = strtoul(text, &end, 10);

	if (section->rate)
		return error_create("line %u has set this rate already", section->rate_line);
	if (!isdigit((unsigned char)*text) || *end || !rate || rate > HIGHEST_RATE)
		return error_create(
			"rate takes a number of samples a second from 1 to %d, not '%s'",
			HIGHEST_RATE, text);
	section->rate = rate;
	section->rate_line = line;
	return NULL;
}

static struct error *set(struct config *config, const char *name, const char *value,
			 unsigned int line)
{
	size_t count = config->sections.count;
	struct config_section *section =
		count ? &config->sections.items[count - 1] : &config->defaults;
	bool is_include = strcmp(name, "include") == 0;

	if (strcmp(name, "rate") == 0)
		return set_rate(section, value, line);
	if (strcmp(name, "events") == 0)
		return config_events_parse(&section->events, value, line);
	if (!is_include && strcmp(name, "exclude") != 0)
		return error_create(
			"there is no setting '%s'; use include, exclude, rate or events", name);
	if (count)
		return error_create("%s must come before the first section", name);
	return add_patterns(is_include ? &config->included : &config->excluded, value);
}

static struct error *start_section(struct config *config, char *text)
{
	size_t length = strlen(SECTION_START);

	if (!text_starts_with(text, SECTION_START) || !isblank((unsigned char)text[length]) ||
	    !text_ends_with(text, "]"))
		return error_create("a section starts with [service NAMES], not with %s", text);
	text[strlen(text) - 1] = '\0';
	TRY_ALLOC(vector_push(&config->sections, (struct config_section){}));
	return add_patterns(&config->sections.items[config->sections.count - 1].services,
			    text + length);
}

static void cut_comment(char *text)
{
	for (char *at = text; (at = strpbrk(at, "#;")); at++) {
		if (at == text || isblank((unsigned char)at[-1])) {
			*at = '\0';
			return;
		}
	}
}

static struct error *parse_line(struct config *config, const char *start, size_t length,
				unsigned int line)
{
	char copy[LINE_LIMIT + 1];

	if (memchr(start, '\0', length))
		return error_create("this is not text; save it as UTF-8");
	if (length > LINE_LIMIT)
		return error_create("a line has at most %d bytes; repeat the setting for more",
				    LINE_LIMIT);
	*(char *)mempcpy(copy, start, length) = '\0';
	cut_comment(copy);

	char *text = trim(copy);

	if (!*text)
		return NULL;
	if (*text == '[')
		return start_section(config, text);
	char *name = strsep(&text, "=");

	return text ? set(config, trim(name), trim(text), line)
		    : error_create("a setting is NAME = VALUE, not '%s'", name);
}

struct error *config_parse(struct config *config, const char *path, const char *text, size_t size)
{
	const char *end = text + size;

	text += text_byte_order_mark_length(text);
	for (unsigned int line = 1; text < end; line++) {
		size_t length = 0;

		while (text + length < end && text[length] != '\n' && text[length] != '\r')
			length++;
		struct error *error = parse_line(config, text, length, line);

		if (error)
			return error_wrap(error, "%s:%u", path, line);
		text += length + 1 + text_starts_with(text + length, "\r\n");
	}
	return NULL;
}

struct error *config_read(struct config *config, const char *path)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	struct stat status;

	/* A pipe could not be read a second time, and might hold up the agent. */
	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return error_create("%s is not a regular file", path);
	TRY(file_read(path, SIZE_LIMIT, &text));
	return config_parse(config, path, (const char *)text.data, text.size);
}

static bool matches_any(const name_vector *patterns, const char *service)
{
	vector_for_each(pattern, patterns) {
		if (fnmatch(*pattern, service, 0) == 0)
			return true;
	}
	return false;
}

const struct config_section *config_find(const struct config *config, const char *service)
{
	if (matches_any(&config->excluded, service) ||
	    (config->included.count && !matches_any(&config->included, service)))
		return NULL;
	vector_for_each(section, &config->sections) {
		if (matches_any(&section->services, service))
			return section;
	}
	return &config->defaults;
}
