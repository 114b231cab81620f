#include "formats/text/page.h"

#include <inttypes.h>
#include <stdarg.h>

#include "common/clock.h"
#include "common/text.h"

#define ELLIPSIS "..."

void page_deinit(struct page *page)
{
	buffer_deinit(&page->raw);
	buffer_deinit(&page->printable);
}

/* wcwidth() would need a UTF-8 locale. This knows the large runs of wide characters. */
static size_t character_width(uint32_t c)
{
	bool is_wide = (c >= 0x1100 && c <= 0x115f) || (c >= 0x2e80 && c <= 0xa4cf) ||
		       (c >= 0xac00 && c <= 0xd7a3) || (c >= 0xf900 && c <= 0xfaff) ||
		       (c >= 0xff01 && c <= 0xff60) || (c >= 0x1f300 && c <= 0x3fffd);

	return 1 + is_wide;
}

/* How many bytes of valid text fit in `room` columns, and how many columns they take. */
static size_t fit(const char *text, size_t room, size_t *width)
{
	size_t size = 0;

	for (*width = 0; text[size];) {
		uint32_t code_point;
		size_t length = max_u64(text_decode_utf8(text + size, &code_point), 1);

		if (*width + character_width(code_point) > room)
			break;
		*width += character_width(code_point);
		size += length;
	}
	return size;
}

static const char *escape(struct page *page, const char *text)
{
	page->printable.size = 0;
	text_append_printable(&page->printable, text);
	return page->printable.failed ? "" : (const char *)page->printable.data;
}

size_t page_measure(struct page *page, const char *text)
{
	size_t width;

	fit(escape(page, text), SIZE_MAX, &width);
	return width;
}

static void put(struct page *page, enum style style, size_t room, const char *raw)
{
	static const char *const codes[] = {
		[STYLE_HEADING] = "1", [STYLE_FAINT] = "2",   [STYLE_HOT] = "31",
		[STYLE_WARM] = "32",   [STYLE_KERNEL] = "33", [STYLE_MANAGED] = "36",
	};
	const char *text = escape(page, raw);
	size_t limit = page->options->width;
	size_t width;

	if (limit)
		room = min_u64(room, limit - min_u64(limit, page->column));
	size_t size = fit(text, room, &width);
	size_t dots = text[size] ? min_u64(strlen(ELLIPSIS), room) : 0;
	bool has_color = page->options->has_color && style != STYLE_PLAIN;

	if (dots)
		size = fit(text, room - dots, &width);
	if (has_color)
		fprintf(page->out, "\033[%sm", codes[style]);
	fwrite(text, 1, size, page->out);
	fwrite(ELLIPSIS, 1, dots, page->out);
	if (has_color)
		fputs("\033[m", page->out);
	page->column += width + dots;
}

void page_print(struct page *page, enum style style, const char *format, ...)
{
	cleanup_free char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0) {
		text = NULL;
		page->printable.failed = true;
	}
	va_end(arguments);
	put(page, style, SIZE_MAX, text ? text : "");
}

void page_cell(struct page *page, enum style style, size_t width, const char *text)
{
	size_t end = page->column + width;

	put(page, style, width, text);
	if (page->options->width)
		end = min_u64(end, page->options->width);
	for (; page->column < end; page->column++)
		putc(' ', page->out);
}

enum style percent_style(double percent)
{
	return percent >= 5 ? STYLE_HOT : percent >= 0.5 ? STYLE_WARM : STYLE_PLAIN;
}

void page_percent(struct page *page, int width, double percent)
{
	page_print(page, percent_style(percent), "%*.2f%%", width - 1, percent);
}

void page_end_line(struct page *page)
{
	putc('\n', page->out);
	page->column = 0;
}

struct error *page_finish(const struct page *page)
{
	return page->raw.failed || page->printable.failed ? error_no_memory() : NULL;
}

enum style function_style(const struct profile *profile, uint32_t function)
{
	switch (profile_function_text(profile, function).kind) {
	case MODULE_KERNEL:
		return STYLE_KERNEL;
	case MODULE_JIT:
		return STYLE_MANAGED;
	default:
		return STYLE_PLAIN;
	}
}

struct short_text format_count(uint64_t count)
{
	struct short_text result = {};
	char digits[24];
	char *next = result.text;
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*next++ = ',';
		*next++ = digits[i];
	}
	return result;
}

static struct short_text format_scaled(uint64_t value, uint64_t scale, const char *unit)
{
	struct short_text result;

	snprintf(result.text, sizeof(result.text), "%.*f %s", scale > 1 ? 2 : 0,
		 (double)value / (double)scale, unit);
	return result;
}

struct short_text format_duration(uint64_t nanoseconds)
{
	if (nanoseconds >= SECOND)
		return format_scaled(nanoseconds, SECOND, "s");
	if (nanoseconds >= MILLISECOND)
		return format_scaled(nanoseconds, MILLISECOND, "ms");
	if (nanoseconds >= 1000)
		return format_scaled(nanoseconds, 1000, "us");
	return format_scaled(nanoseconds, 1, "ns");
}

struct short_text format_wall_time(uint64_t nanoseconds)
{
	time_t seconds = nanoseconds / SECOND;
	struct short_text result = {};
	struct tm local;

	if (seconds && localtime_r(&seconds, &local) &&
	    !strftime(result.text, sizeof(result.text), "%F %T %Z", &local))
		result.text[0] = '\0';
	return result;
}

struct short_text format_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	size_t power = 0;

	while (power + 1 < ARRAY_SIZE(units) && bytes >> 10 * (power + 1))
		power++;
	return format_scaled(bytes, UINT64_C(1) << 10 * power, units[power]);
}

struct short_text format_period(enum counter_unit unit, uint64_t period)
{
	if (unit == UNIT_NANOSECONDS)
		return format_duration(period);
	return unit == UNIT_BYTES ? format_size(period) : format_count(period);
}

void page_total_period(struct page *page, const struct column *column)
{
	static const char *const nouns[UNIT_COUNT] = {
		[UNIT_OCCURRENCES] = " events", [UNIT_CYCLES] = " cycles"
	};

	page_print(page, STYLE_PLAIN, ", %s%s",
		   format_period(column->unit, column->amount.period).text,
		   column->kind == COUNTER_ALLOCATION && column->unit == UNIT_OCCURRENCES
			   ? " objects"
			   : nouns[column->unit] ?: "");
}

struct short_text format_weight(const struct view *view, uint64_t weight)
{
	return format_period(view->counts_samples ? UNIT_OCCURRENCES : view->columns->unit, weight);
}
