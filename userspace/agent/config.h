/* The agent's configuration file, which docs/services.md describes. */
#pragma once

#include "profile/build/filter.h"

#define OFF_CPU_EVENT "off-cpu"

/* One event or group in -e's syntax, or OFF_CPU_EVENT. */
struct config_event {
	char *text;
	uint32_t counter_count; /* 0 for OFF_CPU_EVENT */
	unsigned int line;      /* 0 if a flag gave it */
};

typedef VECTOR(struct config_event) config_event_vector;

/* What it does not state is zero. */
struct config_section {
	name_vector services; /* patterns */
	uint32_t rate;
	unsigned int rate_line;
	config_event_vector events;
};

/* A zeroed struct is that of an empty file. */
struct config {
	name_vector included; /* patterns */
	name_vector excluded;
	struct config_section defaults;
	VECTOR(struct config_section) sections;
};

void config_deinit(struct config *config);
/* Errors start with "PATH:LINE: ". Deinit it after a failure too. */
struct error *config_read(struct config *config, const char *path);
/* The same for the contents of the file, which a NUL must follow. */
struct error *config_parse(struct config *config, const char *path, const char *text, size_t size);
/* The first section that names the service, or else the defaults. NULL if it is left out. */
const struct config_section *config_find(const struct config *config, const char *service);

void config_events_deinit(config_event_vector *events);
/* The index of the event that is spelled so, or else the count. */
size_t config_events_find(const config_event_vector *events, const char *text);
/* Appends a copy, unless it is there already. */
struct error *config_events_put(config_event_vector *events, struct config_event event);
/* Does that for each event of a list in -e's syntax. */
struct error *config_events_parse(config_event_vector *events, const char *text, unsigned int line);
