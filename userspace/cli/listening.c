#include "cli/listening.h"

#include "cli/sampling.h"
#include "common/text.h"

struct error *listening_parse_address(const struct flag_use *use)
{
	return port_check_address(use->text) ?: flag_text(use);
}

struct error *listening_parse_origin(const struct flag_use *use)
{
	const char **origins = use->field;
	const char *host = strstr(use->text, "://");

	if (host ? strchr(host + strlen("://"), '/') != NULL : strcmp(use->text, "null") != 0)
		return error_create(
			"--allow-origin takes SCHEME://HOST[:PORT] with no path, not '%s'",
			use->text);
	for (size_t i = 0; i < MAX_ALLOWED_ORIGINS; i++) {
		if (!origins[i]) {
			origins[i] = use->text;
			return NULL;
		}
	}
	return error_create("--allow-origin can be given %d times at most", MAX_ALLOWED_ORIGINS);
}

struct error *listening_check(const struct listening *listening)
{
	if (listening->origins[0] && !text_starts_with(listening->address ?: "", "ws://"))
		return error_create("--allow-origin is for --listen-runtime ws://...");
	return NULL;
}

struct port_options listening_start(const struct listening *listening)
{
	sampling_catch_signals();
	return (struct port_options){ &cli_logger, listening->address, listening->origins,
				      sampling_interruptions };
}
