#include "hook/mono/options.h"

#include "bpf/abi/byte_sampler.h"
#include "common/cleanup.h"
#include "common/text.h"

#define DEFAULT_SLACK (8 << 20)

static const char *value_of(const char *item, const char *prefix)
{
	return text_starts_with(item, prefix) && item[strlen(prefix)] ? item + strlen(prefix)
								      : NULL;
}

static void parse(struct options *options, const char *text)
{
	cleanup_free char *list = text ? strdup(text) : NULL;

	for (char *rest = list, *item; (item = strsep(&rest, ","));) {
		const char *folder = value_of(item, "folder=");
		const char *slack = value_of(item, "slack=");
		const char *period = value_of(item, "alloc=");

		if (folder)
			snprintf(options->folder, sizeof(options->folder), "%s", folder);
		else if (slack && !slack[strspn(slack, "0123456789")])
			options->slack = strtoull(slack, NULL, 10);
		else if (period && !period[strspn(period, "0123456789")])
			options->allocation_period = strtoull(period, NULL, 10);
		else if (strcmp(item, "lines") == 0)
			options->wants_lines = true;
		else if (strcmp(item, "tidy") == 0)
			options->tidies = true;
		else if (*item)
			fprintf(stderr,
				"mixprof: ignoring '%s'; the Mono hook's options are folder=PATH, "
				"slack=BYTES, alloc=BYTES, lines and tidy\n",
				item);
	}
}

void options_init(struct options *options, const char *description)
{
	const char *colon = description ? strchr(description, ':') : NULL;
	char absolute[PATH_MAX];

	*options = (struct options){ .folder = "/tmp",
				     .slack = DEFAULT_SLACK,
				     .allocation_period = DEFAULT_ALLOCATION_PERIOD };
	parse(options, colon ? colon + 1 : NULL);
	parse(options, secure_getenv("MIXPROF_MONO"));
	/* The program may change its working folder. */
	if (realpath(options->folder, absolute))
		memcpy(options->folder, absolute, sizeof(absolute));
}
