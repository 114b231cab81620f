#include "common/suggestion.h"

#include <ctype.h>
#include <string.h>

/* Case and the choice of separator make no difference to what was meant. */
static bool is_same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b) ||
	       (strchr("-_.:", a) && strchr("-_.:", b));
}

/* Insertions, deletions, changes and swaps of neighbours. Both fit in suggestion.best. */
static unsigned edit_distance(const char *a, const char *b)
{
	uint8_t rows[3][sizeof(((struct suggestion *)NULL)->best)] = {};
	size_t a_length = strlen(a);
	size_t b_length = strlen(b);

	for (size_t i = 0; i <= a_length; i++) {
		uint8_t *row = rows[i % 3];
		const uint8_t *previous = rows[(i + 2) % 3];
		const uint8_t *earlier = rows[(i + 1) % 3];

		for (size_t j = 0; j <= b_length; j++) {
			if (i == 0 || j == 0) {
				row[j] = i + j;
				continue;
			}
			row[j] = min_u64(min_u64(previous[j], row[j - 1]) + 1,
					 previous[j - 1] + !is_same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && is_same_letter(a[i - 1], b[j - 2]) &&
			    is_same_letter(a[i - 2], b[j - 1]))
				row[j] = min_u64(row[j], earlier[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}

void suggestion_consider(struct suggestion *suggestion, const char *name)
{
	size_t length = strlen(suggestion->word);
	size_t limit = min_u64((length + 1) / 3, 4);

	if (!name || max_u64(length, strlen(name)) >= sizeof(suggestion->best) ||
	    strlen(name) > length + limit || strlen(name) + limit < length)
		return;
	unsigned distance = edit_distance(suggestion->word, name);

	if (distance > limit || (suggestion->best[0] && distance >= suggestion->distance))
		return;
	snprintf(suggestion->best, sizeof(suggestion->best), "%s", name);
	suggestion->distance = distance;
}

struct error *suggestion_append(const struct suggestion *suggestion, struct error *error,
				const char *otherwise)
{
	OWNED(error) cause = error;

	if (suggestion->best[0])
		return error_create("%s; did you mean '%s'?", cause->message, suggestion->best);
	return error_create("%s; %s", cause->message, otherwise);
}
