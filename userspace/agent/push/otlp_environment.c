#include "agent/push/otlp_environment.h"

#include <ctype.h>

#include "common/clock.h"
#include "common/text.h"

#define NAME_SIZE 64
#define LONGEST_TIMEOUT (86400 * SECOND)
#define HEADER_NAME_CHARACTERS                                                                     \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

struct variable {
	char name[NAME_SIZE];
	const char *value; /* NULL if it is unset or empty */
	bool is_for_profiles;
};

/* The variable for profiles comes before the one for all signals. */
static struct variable find_variable(const char *setting)
{
	struct variable variable = {};

	for (int for_profiles = 1; for_profiles >= 0 && !variable.value; for_profiles--) {
		snprintf(variable.name, NAME_SIZE, "OTEL_EXPORTER_OTLP_%s%s",
			 for_profiles ? "PROFILES_" : "", setting);

		const char *value = getenv(variable.name);

		variable.value = value && *value ? value : NULL;
		variable.is_for_profiles = for_profiles;
	}
	return variable;
}

static struct error *read_endpoint(struct push_options *options)
{
	struct variable endpoint = find_variable("ENDPOINT");

	/* The usual default is a local port, on which any user could wait for root's profiles. */
	if (!endpoint.value)
		return error_create("--push-format otlp needs --push or %s", endpoint.name);
	options->http.url = endpoint.value;
	options->has_whole_url = endpoint.is_for_profiles;
	return http_check_url(endpoint.name, endpoint.value);
}

static struct error *read_encoding(struct push_options *options)
{
	struct variable protocol = find_variable("PROTOCOL");
	struct variable compression = find_variable("COMPRESSION");

	if (protocol.value && strcasecmp(protocol.value, "http/protobuf") != 0)
		return error_create("%s is '%s', but mixprof speaks only http/protobuf, which "
				    "collectors take on port 4318",
				    protocol.name, protocol.value);
	if (!compression.value || strcasecmp(compression.value, "gzip") == 0)
		return NULL;
	options->sends_uncompressed = strcasecmp(compression.value, "none") == 0;
	return options->sends_uncompressed ? NULL
					   : error_create("%s takes gzip or none, not '%s'",
							  compression.name, compression.value);
}

static struct error *read_timeout(struct http_options *http)
{
	struct variable timeout = find_variable("TIMEOUT");

	if (!timeout.value)
		return NULL;
	if (timeout.value[strspn(timeout.value, "0123456789")])
		return error_create("%s takes a number of milliseconds, not '%s'", timeout.name,
				    timeout.value);
	uint64_t milliseconds = strtoull(timeout.value, NULL, 10) ?: UINT64_MAX;

	http->timeout = min_u64(milliseconds, LONGEST_TIMEOUT / MILLISECOND) * MILLISECOND;
	return NULL;
}

static bool is_valid_header(const char *name, const char *value)
{
	if (!name || !value || !*name || name[strspn(name, HEADER_NAME_CHARACTERS)])
		return false;
	while (*value && !iscntrl((unsigned char)*value))
		value++;
	return !*value;
}

static bool is_set_otherwise(const struct http_options *http, const char *name)
{
	return strncasecmp(name, "Content-", strlen("Content-")) == 0 ||
	       (http->tenant && strcasecmp(name, "X-Scope-OrgID") == 0) ||
	       ((http->token_file || http->basic_auth_file) &&
		strcasecmp(name, "Authorization") == 0);
}

static struct error *read_headers(struct http_options *http, struct buffer *headers)
{
	struct variable variable = find_variable("HEADERS");
	cleanup_free char *copy = strdup(variable.value ?: "");

	TRY_ALLOC(copy);
	for (char *list = copy, *pair; (pair = strsep(&list, ","));) {
		if (!pair[strspn(pair, " \t")])
			continue;
		const char *name = text_percent_decode(strsep(&pair, "="));
		const char *value = pair ? text_percent_decode(pair) : NULL;

		if (!is_valid_header(name, value))
			return error_create("%s takes NAME=VALUE between commas, with valid "
					    "percent-encoding and no control characters",
					    variable.name);
		if (!*value || is_set_otherwise(http, name))
			continue;
		buffer_printf(headers, "%s: ", name);
		buffer_string(headers, value);
	}
	buffer_u8(headers, 0);
	TRY_ALLOC(!headers->failed);
	http->headers = (const char *)headers->data;
	return NULL;
}

struct error *otlp_read_environment(struct push_options *options, struct buffer *headers)
{
	struct http_options *http = &options->http;

	if (!http->url)
		TRY(read_endpoint(options));
	if (!http->timeout)
		TRY(read_timeout(http));
	if (!http->ca_file)
		http->ca_file = find_variable("CERTIFICATE").value;
	if (!http->certificate_file) {
		http->certificate_file = find_variable("CLIENT_CERTIFICATE").value;
		http->key_file = http->key_file ?: find_variable("CLIENT_KEY").value;
	}
	return read_encoding(options) ?: read_headers(http, headers);
}
