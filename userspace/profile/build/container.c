#include "profile/build/container.h"

#include "common/text.h"

bool container_id_from_cgroup(const char *path, char id[CONTAINER_ID_LENGTH + 1])
{
	id[0] = '\0';
	for (const char *word = path; word && *word;) {
		size_t length = strcspn(word, "/-:.");

		if (text_starts_with(word, "conmon-")) {
			/* The monitor of cri-o and podman bears the id, but runs outside. */
			length = strcspn(word, "/");
		} else if (length == CONTAINER_ID_LENGTH &&
			   strspn(word, "0123456789abcdef") == length) {
			memcpy(id, word, length);
			id[length] = '\0';
		}
		word += length + (word[length] != '\0');
	}
	return id[0];
}
