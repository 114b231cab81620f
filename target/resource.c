#include "target/resource.h"

#include "common/text.h"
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

static bool parse_attributes(char *list, char *values[RESOURCE_ATTRIBUTE_COUNT])
{
	for (char *pair; (pair = strsep(&list, ","));) {
		if (!pair[strspn(pair, BLANKS)])
			continue;
		const char *key = text_percent_decode(strsep(&pair, "="));
		char *value = pair ? text_percent_decode(pair) : NULL;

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
