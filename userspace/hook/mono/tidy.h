/* Keeps a service that restarts, or starts many programs, from filling its folder. */
#pragma once

#define PRIVATE_FOLDER_PREFIX "mixprof-mono-"

/* Removes the files that this user's hooks left in `folder` more than a minute ago. */
void tidy_folder(const char *folder);
