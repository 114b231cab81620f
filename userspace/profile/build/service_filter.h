/*
 * The stage that passes on only the samples of some services, and the runtime events of their
 * processes. Other samples are no part of the total, so files without the services need not be
 * read.
 */
#pragma once

#include "common/hash_map.h"
#include "profile/build/filter.h"

struct service_filter {
	struct sink sink;
	const name_vector *services;
	struct hash_map pids; /* whose latest sample was passed on */
	bool has_passed_any;
};

/* Takes one name, or several between commas. */
struct error *service_filter_add_names(name_vector *services, const char *text);
/* `services` is borrowed. It takes several streams of one host. */
struct service_filter service_filter(const name_vector *services);
/* Also readies it for another host. */
void service_filter_deinit(struct service_filter *filter);
