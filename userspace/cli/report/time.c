/* The ways to name a time on the command line. */
#include <ctype.h>

#include "cli/report/report.h"
#include "common/clock.h"
#include "common/text.h"

#define MAX_TIME_ROWS 60
#define HOUR (3600 * SECOND)

/* Reads an optional ".DIGITS" as nanoseconds. */
static uint64_t read_fraction(const char **text)
{
	uint64_t nanoseconds = 0;

	if (**text != '.')
		return 0;
	for (uint64_t unit = SECOND / 10; isdigit((unsigned char)*++*text); unit /= 10)
		nanoseconds += unit * (**text - '0');
	return nanoseconds;
}

/* A double would lose the nanoseconds of a long uptime. */
static bool read_seconds(const char **text, uint64_t *out)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	uint64_t seconds = strtoull(*text, &end, 10);

	*text = end;
	*out = seconds * SECOND + read_fraction(text);
	return seconds < UINT64_MAX / SECOND;
}

static const char *read_fields(const char *text, const char *format, struct tm *fields)
{
	struct tm attempt = *fields;
	const char *rest = strptime(text, format, &attempt);

	if (rest)
		*fields = attempt;
	return rest;
}

/* Local time, unless it ends in a zone. A time of day alone is on the day of `today`. */
static bool parse_clock(const char *text, uint64_t today, int days_back, uint64_t *out)
{
	static const char *const formats[] = {
		"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M",
		"%Y-%m-%d",          "%H:%M:%S",          "%H:%M"
	};
	time_t seconds = today / SECOND;
	const char *rest = NULL;
	struct tm fields;
	struct tm zone = {};

	localtime_r(&seconds, &fields);
	fields.tm_hour = fields.tm_min = fields.tm_sec = 0;
	for (size_t i = 0; !rest && i < ARRAY_SIZE(formats); i++)
		rest = read_fields(text, formats[i], &fields);
	if (!rest)
		return false;
	uint64_t fraction = read_fraction(&rest);
	struct tm checked = fields;

	timegm(&checked);
	if (checked.tm_mon != fields.tm_mon)
		return false; /* such as the 31st of February */
	fields.tm_mday -= days_back;
	fields.tm_isdst = -1;
	rest += strspn(rest, " ");
	if (!*rest)
		seconds = mktime(&fields);
	else if (strcmp(rest, "UTC") == 0 || ((rest = strptime(rest, "%z", &zone)) && !*rest))
		seconds = timegm(&fields) - zone.tm_gmtoff;
	else
		return false;
	*out = seconds * SECOND + fraction;
	return seconds > 0 && (uint64_t)seconds < UINT64_MAX / SECOND;
}

static bool parse_time_of_day(const char *text, uint64_t now, uint64_t *out)
{
	/* The latest such time that has passed. In another zone, that may be on our tomorrow. */
	for (int days_back = -1; days_back <= 2; days_back++) {
		if (!parse_clock(text, now, days_back, out))
			return false;
		if (*out <= now)
			break;
	}
	return true;
}

static bool parse_time_ago(const char *text, uint64_t now, uint64_t *out)
{
	char duration[32];

	text += *text == '-';
	snprintf(duration, sizeof(duration), "%.*s",
		 (int)(strlen(text) - (text_ends_with(text, " ago") ? 4 : 0)), text);
	uint64_t ago = flag_parse_duration(duration);

	*out = ago < now ? now - ago : 1;
	return ago;
}

static bool parse_moment(const char *text, uint64_t now, uint64_t *out)
{
	if (strcmp(text, "now") == 0) {
		*out = now;
		return true;
	}
	if (*text == '@') {
		text++;
		return read_seconds(&text, out) && !*text && *out;
	}
	if (text_starts_with(text, "yesterday"))
		return parse_clock(text[9] ? text + 9 : "00:00", now, 1, out);
	if (text_starts_with(text, "today"))
		return parse_clock(text[5] ? text + 5 : "00:00", now, 0, out);
	if (text[strspn(text, "0123456789")] == ':')
		return parse_time_of_day(text, now, out);
	return parse_time_ago(text, now, out) || parse_clock(text, now, 0, out);
}

struct error *report_parse_moment(const struct flag_use *use)
{
	static uint64_t now; /* the same for every flag, so that windows can meet exactly */

	now = now ?: clock_read(CLOCK_REALTIME);
	if (parse_moment(use->text, now, use->field))
		return NULL;
	return error_create("%s takes a time such as 10m, 03:12, 'yesterday 03:12', "
			    "2026-01-31T03:12:00Z or @1769829120, not '%s'",
			    use->name, use->text);
}

struct error *report_parse_time_step(const struct flag_use *use)
{
	char *unit;
	uint64_t count = strtoul(use->text, &unit, 10);

	if (!isdigit((unsigned char)*use->text) || !count || count > UINT32_MAX ||
	    (strcmp(unit, "us") != 0 && strcmp(unit, "ns") != 0))
		return flag_duration(use);
	*(uint64_t *)use->field = *unit == 'u' ? count * 1000 : count;
	return NULL;
}

uint64_t report_choose_time_step(uint64_t length)
{
	static const uint64_t milliseconds[] = { 100,    200,    500,    1000,  2000,
						 5000,   10000,  30000,  60000, 120000,
						 300000, 600000, 1800000 };

	for (size_t i = 0; i < ARRAY_SIZE(milliseconds); i++) {
		if (length / (milliseconds[i] * MILLISECOND) < MAX_TIME_ROWS)
			return milliseconds[i] * MILLISECOND;
	}
	return (length / (MAX_TIME_ROWS * HOUR) + 1) * HOUR;
}

static bool read_percent(const char **text, double *share)
{
	char *end;

	*share = strtod(*text, &end) / 100;
	if (end == *text || *end != '%')
		return false;
	*text = end + 1;
	return *share >= 0 && *share <= 1;
}

/* "10%-30%", or "10%/2" for the second tenth. */
static bool read_share_range(const char **text, struct interval span, struct interval *range)
{
	double length = (double)(span.last - span.first);
	double from;
	double to;

	if (!read_percent(text, &from))
		return false;
	if (**text == '-') {
		++*text;
		if (!read_percent(text, &to))
			return false;
	} else {
		char *end = (char *)*text;
		double part = **text == '/' ? (double)strtoul(*text + 1, &end, 10) : 1;

		*text = end;
		to = from * part;
		from = to - from;
	}
	if (from < 0 || from >= to || to > 1.000001)
		return false;
	/* Neighbouring parts share no sample. */
	range->first = span.first + (from > 0 ? (uint64_t)(from * length) + 1 : 0);
	range->last = to > 0.999999 ? span.last : span.first + (uint64_t)(to * length);
	return true;
}

/* "START,STOP", either of which may be left out. */
static bool read_clock_range(const char **text, struct interval *range)
{
	*range = (struct interval){ 0, UINT64_MAX };
	if (**text != ',' && !read_seconds(text, &range->first))
		return false;
	if (**text == ',' && isdigit((unsigned char)*++*text) && !read_seconds(text, &range->last))
		return false;
	return range->first <= range->last && (!**text || **text == ' ');
}

struct error *report_parse_time_ranges(const char *text, struct interval span, interval_vector *out)
{
	bool has_shares = strchr(text, '%');
	const char *rest = text;

	out->count = 0;
	do {
		struct interval range;

		if (!(has_shares ? read_share_range(&rest, span, &range)
				 : read_clock_range(&rest, &range)))
			return error_create(
				"--time takes START,STOP in seconds as script prints them, "
				"or shares such as 10%%-50%% or 10%%/2, not '%s'",
				text);
		TRY_ALLOC(vector_push(out, range));
		rest += strspn(rest, has_shares ? ", " : " ");
	} while (*rest);
	return NULL;
}
