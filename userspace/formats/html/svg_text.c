#include "formats/html/svg_text.h"

#include "common/text.h"

#define LONGEST_LABEL 2000

/*
 * Spells out what XML forbids, and what would reorder the text around it. Returns the columns that
 * the character takes, and steps over it. It writes nothing if `out` is NULL.
 */
static size_t put_character(const char **text, FILE *out)
{
	const char *start = *text;
	uint32_t point;
	size_t length = text_decode_utf8(start, &point);
	char spelled[16];

	*text += length ?: 1;
	if (!length || point < 0x20 || (point >= 0x7f && point < 0xa0)) {
		snprintf(spelled, sizeof(spelled), "\\x%02x", length ? point : (uint8_t)*start);
	} else if (point == 0xfffe || point == 0xffff || (point >= 0x202a && point <= 0x202e) ||
		   (point >= 0x2066 && point <= 0x2069)) {
		snprintf(spelled, sizeof(spelled), "\\u%04x", point);
	} else {
		if (out && (point == '<' || point == '>' || point == '&'))
			fputs(point == '<' ? "&lt;" : point == '>' ? "&gt;" : "&amp;", out);
		else if (out)
			fwrite(start, 1, length, out);
		/* The scripts of East Asia, and emoji, are twice as wide. */
		return point >= 0x2e80 ? 2 : 1;
	}
	if (out)
		fputs(spelled, out);
	return strlen(spelled);
}

static size_t columns_of(const char *text)
{
	size_t columns = 0;

	while (*text)
		columns += put_character(&text, NULL);
	return columns;
}

void svg_put_text(const char *text, size_t room, FILE *out)
{
	bool is_cut = columns_of(text) > room;

	for (size_t used = is_cut; *text; put_character(&text, out)) {
		const char *ahead = text;

		used += put_character(&ahead, NULL);
		if (used > room)
			break;
	}
	if (is_cut)
		fputs("…", out);
}

static bool starts_details(const char *name, const char *at)
{
	/* Go writes a method as package.(*Type).Method. */
	if (*at == '(')
		return at > name && at[-1] != '.' && at[-1] != ':';
	return text_starts_with(at, " /") || text_starts_with(at, ":/") ||
	       text_starts_with(at, " file:") || text_starts_with(at, " node:");
}

/* File names, offsets and the compiler's suffixes, such as ".cold", have dots too. */
static bool has_namespaces(const char *name)
{
	static const char *const signs[] = { "+0x",    ".cold",       ".part.",
					     ".isra.", ".constprop.", ".llvm." };

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
		if (strstr(name, signs[i]))
			return false;
	}
	return true;
}

void svg_put_label(const char *name, size_t room, FILE *out)
{
	char bare[LONGEST_LABEL];
	const char *type = bare;
	const char *method = bare;
	int depth = 0;

	snprintf(bare, sizeof(bare), "%s", name);
	for (char *at = bare; *at; at++) {
		if (!depth && starts_details(bare, at)) {
			at[at > bare && at[-1] == ' ' ? -1 : 0] = '\0';
			break;
		}
		depth += !!strchr("(<[", *at) - (depth && strchr(")>]", *at));
		if (!depth && at > bare && strchr(".:", *at) && !strchr(".:", at[1])) {
			type = method;
			method = at + 1;
		}
	}
	const char *forms[] = { name, bare, type, method };
	size_t last = has_namespaces(bare) ? 3 : 1;
	size_t form = 0;

	while (form < last && columns_of(forms[form]) > room)
		form++;
	svg_put_text(forms[form], room, out);
}
