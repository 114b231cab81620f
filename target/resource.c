#include "target/resource.h"

#include <ctype.h>

#include "target/procfs.h"

#define BLANKS " \t"

static const char *const keys[RESOURCE_ATTRIBUTE_COUNT] = {
	[RESOURCE_SERVICE] = "service.name",         [RESOURCE_VERSION] = "service.version",
	[RESOURCE_NAMESPACE] = "k8s.namespace.name", [RESOURCE_POD] = "k8s.pod.name",
	[RESOURCE_CONTAINER] = "k8s.container.name",
};

size_t resource_kept_length(const char *value)
{
	size_t length = strnlen(value, RESOURCE_VALUE_LIMIT);

	/* In UTF-8, up to three bytes of the form 10xxxxxx continue a character. */
	for (int i = 0; i < 3 && length == RESOURCE_VALUE_LIMIT - (size_t)i; i++)
		length -= (value[length] & 0xc0) == 0x80;
	return length;
}

/* Trims and percent-decodes in place. NULL if an escape is malformed or stands for NUL. */
static char *decode(char *text)
{
	char *start = text + strspn(text, BLANKS);
	char *end = start + strlen(start);
	char *out = start;

	while (end > start && strchr(BLANKS, end[-1]))
		end--;
	for (const char *in = start; in < end; in++, out++) {
		*out = *in;
		if (*in != '%')
			continue;
		if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
			return NULL;
		*out = (char)strtol((char[]){ in[1], in[2], '\0' }, NULL, 16);
		if (!*out)
			return NULL;
		in += 2;
	}
	*out = '\0';
	return start;
}

static bool parse_attributes(char *list, char *values[RESOURCE_ATTRIBUTE_COUNT])
{
	for (char *pair; (pair = strsep(&list, ","));) {
		if (!pair[strspn(pair, BLANKS)])
			continue;
		const char *key = decode(strsep(&pair, "="));
		char *value = pair ? decode(pair) : NULL;

		if (!key || !*key || !value)
			return false;
		for (size_t i = 0; i < RESOURCE_ATTRIBUTE_COUNT; i++) {
			if (strcmp(key, keys[i]) == 0)
				values[i] = value;
		}
	}
	return true;
}

struct target_error *resource_parse(struct buffer *environment, struct resource *out)
{
	char *service = (char *)procfs_find_variable(environment, "OTEL_SERVICE_NAME");
	char *list = (char *)procfs_find_variable(environment, "OTEL_RESOURCE_ATTRIBUTES");
	char *values[RESOURCE_ATTRIBUTE_COUNT] = {};
	bool is_valid = parse_attributes(list, values);
	const char *cut_key = NULL;

	/* The specification has one bad pair discard them all. */
	if (!is_valid)
		memset(values, 0, sizeof(values));
	if (service && *service)
		values[RESOURCE_SERVICE] = service;
	for (size_t i = 0; i < RESOURCE_ATTRIBUTE_COUNT; i++) {
		out->values[i] = values[i] && *values[i] ? values[i] : NULL;
		if (!out->values[i])
			continue;
		char *end = values[i] + resource_kept_length(values[i]);

		cut_key = *end ? keys[i] : cut_key;
		*end = '\0';
	}
	if (!is_valid)
		return target_error_create(0,
					   "OTEL_RESOURCE_ATTRIBUTES is ignored, since it is not "
					   "a list of KEY=VALUE with valid percent-encoding");
	return cut_key ? target_error_create(0, "its %s is cut to the limit of %d bytes", cut_key,
					     RESOURCE_VALUE_LIMIT)
		       : NULL;
}
