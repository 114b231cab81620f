#include <string.h>

#include "cli/commands.h"
#include "runtimes/adapter.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@"

/* A shell and systemd's EnvironmentFile= read double quotes in the same way. */
static void print_plain(const char *name, const char *value)
{
	if (!value[strspn(value, PLAIN_CHARACTERS)]) {
		printf("%s=%s\n", name, value);
		return;
	}
	printf("%s=\"", name);
	for (; *value; value++)
		printf("%s%c", strchr("\"\\$`", *value) ? "\\" : "", *value);
	puts("\"");
}

static void print_shell(const char *name, const char *value)
{
	fputs("export ", stdout);
	print_plain(name, value);
}

static void print_systemd(const char *name, const char *value)
{
	printf("Environment=\"%s=", name);
	for (; *value; value++) {
		if ((unsigned char)*value < ' ' || *value == '"' || *value == '\\')
			printf("\\x%02x", *value);
		else
			printf("%s%c", *value == '%' ? "%" : "", *value);
	}
	puts("\"");
}

/* In the order of --format's choices. */
static const struct format {
	const char *heading;
	void (*print)(const char *name, const char *value);
} formats[] = {
	{ "", print_plain },
	{ "", print_shell },
	{ "[Service]\n", print_systemd },
};

static struct error *print_settings(const struct format *format, char *const *names, int count)
{
	CLEANUP(launch_deinit)
	struct launch launch = { .logger = &cli_logger, .is_for_service = true };

	TRY(launch_init(&launch, environ));
	for (int i = 0; i < (count ?: 1); i++) {
		const struct adapter *adapter = adapters[0];

		if (count)
			TRY(adapters_find(names[i], &adapter));
		if (adapter->configure)
			TRY(adapter->configure(NULL, &launch));
	}
	if (launch.touched.count)
		fputs(format->heading, stdout);
	else
		log_warning(&cli_logger, "no settings are needed");
	vector_for_each(name, &launch.touched)
		format->print(*name, launch_get(&launch, *name));
	return NULL;
}

static int run(int argc, char **argv)
{
	size_t format = 0;
	struct error *error = flags_parse(argc, argv, &format);

	for (int i = optind; !error && i < argc; i++)
		error = adapters_find(argv[i], &(const struct adapter *){ NULL });
	if (error)
		return command_usage_error(error);
	return cli_exit_status(print_settings(&formats[format], argv + optind, argc - optind));
}

static const struct flag flags[] = {
	{ "--format plain|shell|systemd",
	  "(default: plain)\n"
	  "plain is NAME=VALUE, quoted only where it must be:\n"
	  "  env $(mixprof env) mono app.exe\n"
	  "  mixprof env > FILE, for systemd's EnvironmentFile=\n"
	  "shell is export NAME=VALUE:\n"
	  "  eval \"$(mixprof env --format shell node)\"\n"
	  "systemd is a drop-in for 'systemctl edit'",
	  flag_choice, .size = sizeof(size_t) },
	{},
};

const struct command env_command = {
	.name = "env",
	.summary = "print the settings that let a service be profiled later",
	.usage = "usage: mixprof env [--format plain|shell|systemd] [RUNTIME...]\n\n"
		 "Prints the settings with which a runtime announces its code, so that a service\n"
		 "can be profiled later. RUNTIME is mono (the default), dotnet, java, node or\n"
		 "python. What the variables hold now is kept.\n\n",
	.flags = { flags },
	.run = run,
};
