/* Posts to a server through libcurl, which is loaded only here. One thread at a time. */
#pragma once

#include "common/cursor.h"
#include "common/error.h"

struct http;

/* All but the first may be NULL or 0. Files are read again as needed, so they can be renewed. */
struct http_options {
	const char *url;
	uint64_t timeout; /* of one request */
	const char *tenant;
	const char *token_file;
	const char *basic_auth_file; /* USER:PASSWORD */
	const char *ca_file;
	const char *certificate_file;
	const char *key_file;
	const char *headers; /* strings of "NAME: VALUE", up to an empty one; they may be secret */
};

struct http_request {
	/* Both NULL to use the URL as it is. Else `path` is added, in place of the other ending. */
	const char *replaced_path;
	const char *path;
	const char *content_type;
	bool is_gzipped;
	struct cursor body;
};

struct http_answer {
	long status;
	uint64_t retry_after; /* 0 unless the server asked for a pause */
	struct cursor body;   /* holds until the next request */
	bool is_cut;
	bool may_hold_secret;
	char text[200]; /* what may be logged */
};

/* Their errors never quote the URL, in case that holds a password. */
struct error *http_check_url(const char *setting, const char *url);
struct error *http_check_options(const struct http_options *options);
/* A request is given up once `*deadline` has passed. That and `options` are borrowed. */
struct error *http_create(const struct http_options *options, const _Atomic uint64_t *deadline,
			  struct http **out);
void http_destroy(struct http *http);
DEFINE_OWNED(http)

/* An error means that no answer came. */
struct error *http_post(struct http *http, const struct http_request *request,
			struct http_answer *answer);
/* Makes the first line of a part of the body the answer's text, unless that could be a secret. */
void http_answer_quote(struct http_answer *answer, struct cursor part);
