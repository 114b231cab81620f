/* Posts to a Pyroscope server through libcurl, which is loaded only here. One thread at a time. */
#pragma once

#include "common/error.h"

struct http;

/* All but the first two may be NULL. Files are read again as needed, so they can be renewed. */
struct http_options {
	const char *url;
	uint64_t timeout; /* of one request */
	const char *tenant;
	const char *token_file;
	const char *basic_auth_file; /* USER:PASSWORD */
	const char *ca_file;
	const char *certificate_file;
	const char *key_file;
};

struct http_answer {
	long status;
	uint64_t retry_after; /* 0 unless the server asked for a pause */
	char text[200];       /* the start of the body, unless it could hold a secret */
};

/* Its errors never quote the URL, in case that holds a password. */
struct error *http_check_options(const struct http_options *options);
/* A request is given up once `*deadline` has passed. That and `options` are borrowed. */
struct error *http_create(const struct http_options *options, const _Atomic uint64_t *deadline,
			  struct http **out);
void http_destroy(struct http *http);
DEFINE_OWNED(http)

/* An error means that no answer came. */
struct error *http_post(struct http *http, const char *query, const void *body, size_t size,
			struct http_answer *answer);
