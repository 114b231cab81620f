#include "cli/flags.h"

#include <inttypes.h>
#include <limits.h>

#include "common/clock.h"
#include "common/suggestion.h"
#include "common/text.h"
#include "profile/build/filter.h"

#define MAX_FLAGS 256
#define MAX_LIST_FILE_SIZE (1024 * 1024)
#define HELP_COLUMN 26

/* A row with its spelling taken apart. */
struct known_flag {
	const struct flag *table;
	const struct flag *flag;
	const char *value; /* what follows the names */
	char short_name[3];
	char long_name[40];
	bool is_given;
};

static const struct command *running;
static struct known_flag known[MAX_FLAGS];
static size_t known_count;
static size_t own_count; /* the rest are only perf's */

static struct error *store(const struct flag_use *use, uint64_t number)
{
	_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes come first");
	assert(use->flag->size && use->flag->size <= sizeof(number));
	memcpy(use->field, &number, use->flag->size);
	return NULL;
}

struct error *flag_true(const struct flag_use *use)
{
	return store(use, true);
}

struct error *flag_constant(const struct flag_use *use)
{
	return store(use, use->flag->lowest);
}

struct error *flag_text(const struct flag_use *use)
{
	*(const char **)use->field = use->text;
	return NULL;
}

struct error *flag_choice(const struct flag_use *use)
{
	CLEANUP(buffer_deinit) struct buffer words = {};
	const char *word = strrchr(use->flag->spelling, ' ');

	for (uint64_t index = 0; *word++; index++) {
		size_t length = strcspn(word, "|");

		if (strlen(use->text) == length && text_starts_with(word, use->text))
			return store(use, index);
		buffer_printf(&words, "%s%.*s",
			      !index         ? ""
			      : word[length] ? ", "
					     : " or ",
			      (int)length, word);
		word += length;
	}
	TRY_ALLOC(!words.failed);
	return error_create("%s takes %s, not '%s'", use->name, (char *)words.data, use->text);
}

struct error *flag_number(const struct flag_use *use)
{
	uint64_t number;

	TRY(cli_parse_number(use->name, use->text, use->flag->lowest, use->flag->highest, &number));
	return store(use, number);
}

struct unit {
	const char *suffix;
	uint64_t scale;
};

/* 0 unless the text is a positive number with one of the units. */
static uint64_t parse_quantity(const char *text, const struct unit *units)
{
	char *suffix;
	double number = strtod(text, &suffix);

	for (; suffix != text && units->suffix; units++) {
		double scaled = number * (double)units->scale;

		if (strcasecmp(suffix, units->suffix) == 0 && scaled >= 1 && scaled < 0x1p62)
			return (uint64_t)scaled;
	}
	return 0;
}

struct error *flag_duration(const struct flag_use *use)
{
	uint64_t duration = flag_parse_duration(use->text);

	if (duration)
		return store(use, duration);
	return error_create("%s takes a positive time such as 30, 1.5s, 10m or 2h, not '%s'",
			    use->name, use->text);
}

uint64_t flag_parse_duration(const char *text)
{
	static const struct unit units[] = { { "", SECOND },
					     { "ms", MILLISECOND },
					     { "s", SECOND },
					     { "m", 60 * SECOND },
					     { "h", 3600 * SECOND },
					     { "d", 86400 * SECOND },
					     {} };

	return parse_quantity(text, units);
}

struct error *flag_size(const struct flag_use *use)
{
	static const struct unit units[] = {
		{ "", 1 }, { "B", 1 }, { "K", 1 << 10 }, { "M", 1 << 20 }, { "G", 1 << 30 }, {},
	};
	uint64_t size = parse_quantity(use->text, units);
	const struct unit *unit = &units[use->flag->lowest >> 20 ? 3 : 2];

	if (!size)
		return error_create("%s takes a positive size such as 512K, 64M or 2G, not '%s'",
				    use->name, use->text);
	if (size < use->flag->lowest)
		return error_create("%s takes at least %" PRIu64 "%s, not '%s'", use->name,
				    use->flag->lowest / unit->scale, unit->suffix, use->text);
	return store(use, size);
}

struct error *flag_percent(const struct flag_use *use)
{
	char *end;
	double percent = strtod(use->text, &end);

	*(double *)use->field = percent;
	if (end != use->text && !end[*end == '%'] && percent >= 0 && percent <= 100)
		return NULL;
	return error_create("%s takes a percentage from 0 to 100, not '%s'", use->name, use->text);
}

static struct error *add_names_from_file(name_vector *names, const char *path)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};

	TRY(file_read(path, MAX_LIST_FILE_SIZE, &contents));
	for (const char *line = (const char *)contents.data; *line; line += strspn(line, "\r\n")) {
		TRY(name_vector_add(names, line, strcspn(line, "\r\n")));
		line += strcspn(line, "\r\n");
	}
	return NULL;
}

/* Commas inside brackets are part of a name: "Cart:Add (int,int)". */
struct error *flag_names(const struct flag_use *use)
{
	const char *text = use->text;
	name_vector *names = use->field;
	size_t count = names->count;

	if (text_starts_with(text, "file://")) {
		TRY(add_names_from_file(names, text + strlen("file://")));
		text = "";
	}
	while (*text) {
		size_t length = 0;

		for (int depth = 0; text[length] && (depth > 0 || text[length] != ','); length++)
			depth += !!strchr("(<[", text[length]) - !!strchr(")>]", text[length]);
		TRY(name_vector_add(names, text, length));
		text += length + (text[length] != '\0');
	}
	return names->count > count ? NULL : error_create("%s needs at least one name", use->name);
}

struct error *flag_refuse(const struct flag_use *use)
{
	return error_create("perf's %s is not supported; %s", use->name, use->flag->help);
}

static void print_row(const struct flag *flag)
{
	int column = printf("  %s%s", flag->spelling[1] == '-' ? "    " : "", flag->spelling);

	for (const char *line = flag->help; *line; column = 0) {
		int length = (int)strcspn(line, "\n");

		printf("%*s%.*s\n", column < HELP_COLUMN - 2 ? HELP_COLUMN - column : 2, "", length,
		       line);
		line += length + (line[length] != '\0');
	}
}

void command_print_help(const struct command *command)
{
	fputs(command->usage, stdout);
	for (size_t i = 0; i < MAX_FLAG_TABLES && command->flags[i]; i++) {
		for (const struct flag *flag = command->flags[i]; flag->spelling || flag->help;
		     flag++) {
			if (!flag->spelling)
				printf("\n%s\n", flag->help);
			else if (flag->help)
				print_row(flag);
		}
	}
}

void command_print_perf_flags(const struct command *command)
{
	for (size_t i = 0; i < ARRAY_SIZE(command->perf_flags) && command->perf_flags[i]; i++) {
		for (const struct flag *flag = command->perf_flags[i]; flag->spelling; flag++) {
			char help[256];
			struct flag row = { flag->spelling, help };

			snprintf(help, sizeof(help), "%s: %s", flag->parse ? "refused" : "accepted",
				 flag->help);
			print_row(&row);
		}
	}
}

/* `name` has its dashes. */
static struct known_flag *find_flag(const char *name)
{
	for (size_t i = 0; i < known_count; i++) {
		if (strcmp(known[i].short_name, name) == 0 || strcmp(known[i].long_name, name) == 0)
			return &known[i];
	}
	return NULL;
}

static void add_table(const struct flag *table)
{
	for (const struct flag *flag = table; table && (flag->spelling || flag->help); flag++) {
		struct known_flag entry = { table, flag, .value = flag->spelling };
		bool is_new = false;

		while (entry.value && entry.value[0] == '-') {
			char *name = entry.value[1] == '-' ? entry.long_name : entry.short_name;
			size_t length = strcspn(entry.value, ", [");

			assert(length < (name == entry.long_name ? sizeof(entry.long_name) : 3));
			memcpy(name, entry.value, length);
			if (find_flag(name))
				*name = '\0';
			is_new |= *name != '\0';
			entry.value += length + (entry.value[length] == ',' ? strlen(", ") : 0);
		}
		assert(known_count < MAX_FLAGS);
		if (is_new)
			known[known_count++] = entry;
	}
}

int command_run(const struct command *command, int argc, char **argv)
{
	running = command;
	for (size_t i = 0; i < MAX_FLAG_TABLES; i++)
		add_table(command->flags[i]);
	for (__auto_type table = command->unlisted_flags; table && *table; table++)
		add_table(*table);
	own_count = known_count;
	for (size_t i = 0; i < ARRAY_SIZE(command->perf_flags); i++)
		add_table(command->perf_flags[i]);
	return command->run(argc, argv);
}

static bool is_spelt_out(const char *name, char **argv)
{
	for (; *argv; argv++) {
		if (text_starts_with(*argv, name) && strchr("=", (*argv)[strlen(name)]))
			return true;
	}
	return false;
}

/* In getopt_long()'s terms. A long flag's number is past UCHAR_MAX by its index. */
static void describe_flags(char **argv, char *letters, struct option *options)
{
	/* The colon tells a missing value from an unknown flag, and silences getopt. */
	letters = stpcpy(letters, running->runs_program ? "+:" : ":");
	for (size_t i = 0; i < known_count; i++) {
		const struct known_flag *entry = &known[i];
		int colons = strchr(entry->value, '[') ? optional_argument : *entry->value != '\0';

		if (*entry->short_name)
			letters += sprintf(letters, "%c%.*s", entry->short_name[1], colons, "::");
		/* Flags that only perf has must not make the short forms of ours ambiguous. */
		if (*entry->long_name && (i < own_count || is_spelt_out(entry->long_name, argv)))
			*options++ = (struct option){ entry->long_name + 2, colons, NULL,
						      UCHAR_MAX + 1 + (int)i };
	}
}

static struct error *refuse(int option, const char *word)
{
	if (option == ':')
		return error_create("%s needs a value", word);
	if (optopt == 'h' || strcmp(word, "--help") == 0) {
		command_print_help(running);
		exit(EXIT_SUCCESS);
	}
	if (optopt > 0 && optopt <= CHAR_MAX && !text_starts_with(word, "--"))
		return error_create("unknown flag -%c", optopt);
	struct suggestion suggestion = { word };

	for (size_t i = 0; i < own_count; i++)
		suggestion_consider(&suggestion, known[i].long_name);
	return suggestion.best[0] && suggestion.distance
		       ? error_create("unknown flag %s; did you mean %s?", word, suggestion.best)
		       : error_create("unknown flag %s", word);
}

static const char *name_of(const struct known_flag *entry)
{
	return *entry->short_name ? entry->short_name : entry->long_name;
}

struct error *flags_parse(int argc, char **argv, void *settings)
{
	struct option options[MAX_FLAGS + 1] = {};
	char letters[3 * MAX_FLAGS + 3];

	describe_flags(argv, letters, options);
	for (int option; (option = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
		if (option == ':' || option == '?')
			return refuse(option, argv[optind - 1]);
		struct known_flag *entry = option > UCHAR_MAX
						   ? &known[option - UCHAR_MAX - 1]
						   : find_flag((char[]){ '-', (char)option, '\0' });
		const struct flag *flag = entry->flag;
		struct flag_use use = { flag, name_of(entry), optarg,
					(char *)settings + flag->offset };

		if (!use.text && text_starts_with(entry->value, " [") && optind < argc &&
		    argv[optind][0] != '-')
			use.text = argv[optind++];
		entry->is_given = true;
		if (flag->parse)
			TRY(flag->parse(&use));
	}
	return NULL;
}

const char *flags_given(const struct flag *table, const char *except)
{
	for (size_t i = 0; i < known_count; i++) {
		if (known[i].table == table && known[i].is_given &&
		    strcmp(name_of(&known[i]), except ?: "") != 0)
			return name_of(&known[i]);
	}
	return NULL;
}

struct error *flags_check_end(int argc, char **argv)
{
	return optind < argc ? error_create("unexpected argument '%s'", argv[optind]) : NULL;
}

int command_usage_error(struct error *error)
{
	log_warning(&cli_logger, "%s (see 'mixprof %s --help')", error->message, running->name);
	error_destroy(error);
	return EXIT_USAGE;
}
