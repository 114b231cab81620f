/* What profile servers call the events. */
#pragma once

#include "profile/view/view.h"

/* Renames the columns to "cpu", "off_cpu", "alloc_space", or to their letters and digits. */
void view_use_profile_types(struct view *view);
