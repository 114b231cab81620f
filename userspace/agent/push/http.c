#include "agent/push/http.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <errno.h>

#include "common/clock.h"
#include "common/dynamic_library.h"
#include "common/file.h"
#include "common/text.h"
#include "common/version.h"

#define INGEST_PATH "/ingest"
#define LONGEST_SECRET (16 << 10)
#define LONGEST_TENANT 150
/* What Grafana's servers allow in a tenant's name. */
#define TENANT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!-_.*'()"

struct curl_functions {
	typeof(curl_easy_init) *easy_init;
	typeof(curl_easy_setopt) *easy_setopt;
	typeof(curl_easy_perform) *easy_perform;
	typeof(curl_easy_getinfo) *easy_getinfo;
	typeof(curl_easy_strerror) *easy_strerror;
	typeof(curl_easy_cleanup) *easy_cleanup;
};

struct http {
	const struct http_options *options;
	const _Atomic uint64_t *deadline;
	struct curl_functions curl;
	CURL *handle;
	char tenant_header[sizeof("X-Scope-OrgID: ") + LONGEST_TENANT];
	struct curl_slist headers[3];
	char failure[CURL_ERROR_SIZE];
	struct buffer reply;
};

#define SET(http, option, value) (http)->curl.easy_setopt((http)->handle, CURLOPT_##option, value)

static struct error *check_url(const char *url)
{
	if (!text_starts_with(url, "http://") && !text_starts_with(url, "https://"))
		return error_create("--push takes a URL that starts with http:// or https://");
	const char *host = strstr(url, "//") + 2;

	if (strchr(host, '@'))
		return error_create("every user can read a command line; take the password out of "
				    "--push, and put USER:PASSWORD in --basic-auth-file");
	if (!*host || *host == '/' || strpbrk(host, "?# \t\r\n"))
		return error_create("--push takes a host and a path, with no query and no spaces");
	return NULL;
}

struct error *http_check_options(const struct http_options *options)
{
	const char *tenant = options->tenant;

	if (options->token_file && options->basic_auth_file)
		return error_create("--token-file and --basic-auth-file cannot be used together");
	if (options->key_file && !options->certificate_file)
		return error_create("--key-file needs --cert-file");
	if (tenant && (!*tenant || strlen(tenant) > LONGEST_TENANT ||
		       tenant[strspn(tenant, TENANT_CHARACTERS)]))
		return error_create("--tenant takes up to %d letters, digits and any of !-_.*'()",
				    LONGEST_TENANT);
	return check_url(options->url);
}

static struct error *load_library(struct curl_functions *curl)
{
#define ROW(name) DYNAMIC_SYMBOL(curl, "curl_", name)
	const struct dynamic_symbol symbols[] = { ROW(easy_init),
						  ROW(easy_setopt),
						  ROW(easy_perform),
						  ROW(easy_getinfo),
						  ROW(easy_strerror),
						  ROW(easy_cleanup),
						  {} };
	OWNED(error) error = dynamic_library_load("libcurl.so.4", "libcurl4", symbols);
	OWNED(error)
	second = error ? dynamic_library_load("libcurl-gnutls.so.4", "", symbols) : NULL;

	return second ? error_wrap(take(error), "--push needs libcurl") : NULL;
}

static size_t keep_reply(char *data, size_t one, size_t size, void *context)
{
	struct http *http = context;

	(void)one;
	/* Keep more than is shown, so that may_hold_secret() finds one that starts in that part. */
	if (http->reply.size < 2 * LONGEST_SECRET)
		buffer_printf(&http->reply, "%.*s", (int)size, data);
	return size;
}

static int is_past_deadline(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
			    curl_off_t sent)
{
	const struct http *http = context;

	(void)to_get, (void)got, (void)to_send, (void)sent;
	return clock_now() > *http->deadline;
}

static void set_headers(struct http *http)
{
	struct curl_slist *headers = http->headers;
	const char *tenant = http->options->tenant;

	snprintf(http->tenant_header, sizeof(http->tenant_header), "X-Scope-OrgID: %s",
		 tenant ?: "");
	headers[0] = (struct curl_slist){ "Content-Type: application/octet-stream", &headers[1] };
	headers[1] = (struct curl_slist){ "Expect:", tenant ? &headers[2] : NULL };
	headers[2] = (struct curl_slist){ http->tenant_header, NULL };
	SET(http, HTTPHEADER, headers);
}

static struct error *configure(struct http *http)
{
	const struct http_options *options = http->options;
	const char *files[] = { options->ca_file, options->certificate_file, options->key_file };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (files[i] && access(files[i], R_OK) != 0)
			return error_from_errno(errno, "cannot read %s", files[i]);
	}
	set_headers(http);
	SET(http, USERAGENT, "mixprof/" MIXPROF_VERSION_TEXT);
	SET(http, NOSIGNAL, 1L);
	SET(http, TIMEOUT_MS, (long)max_u64(options->timeout / MILLISECOND, 1));
	SET(http, ERRORBUFFER, http->failure);
	SET(http, WRITEFUNCTION, keep_reply);
	SET(http, WRITEDATA, http);
	SET(http, XFERINFOFUNCTION, is_past_deadline);
	SET(http, XFERINFODATA, http);
	SET(http, NOPROGRESS, 0L);
	SET(http, HTTPAUTH, options->token_file ? CURLAUTH_BEARER : CURLAUTH_BASIC);
	SET(http, SSLCERT, options->certificate_file);
	SET(http, SSLKEY, options->key_file);
	if (options->ca_file) {
		SET(http, CAINFO, options->ca_file);
		SET(http, CAPATH, NULL);
	}
	return NULL;
}

/* Leaves `secret` empty if there is none. */
static struct error *read_secret(struct http *http, struct buffer *secret)
{
	const struct http_options *options = http->options;
	const char *path = options->token_file ?: options->basic_auth_file;

	if (!path)
		return NULL;
	TRY(file_read(path, LONGEST_SECRET, secret));
	char *text = (char *)secret->data;
	size_t length = strcspn(text, "\r\n");

	if (!length || text[length + strspn(text + length, "\r\n")] ||
	    (options->basic_auth_file && !strchr(text, ':')))
		return error_create("%s should hold %s on one line", path,
				    options->token_file ? "a token" : "USER:PASSWORD");
	text[length] = '\0';
	if (options->token_file)
		SET(http, XOAUTH2_BEARER, text);
	else
		SET(http, USERPWD, text);
	return NULL;
}

struct error *http_create(const struct http_options *options, const _Atomic uint64_t *deadline,
			  struct http **out)
{
	CLEANUP(buffer_deinit) struct buffer secret = {};
	OWNED(http) http = calloc(1, sizeof(*http));

	TRY_ALLOC(http);
	http->options = options;
	http->deadline = deadline;
	TRY(load_library(&http->curl));
	TRY_ALLOC(http->handle = http->curl.easy_init());
	TRY(configure(http));
	TRY(read_secret(http, &secret));
	*out = take(http);
	return NULL;
}

void http_destroy(struct http *http)
{
	if (!http)
		return;
	if (http->handle)
		http->curl.easy_cleanup(http->handle);
	buffer_deinit(&http->reply);
	free(http);
}

static struct error *set_url(struct http *http, const char *query)
{
	CLEANUP(buffer_deinit) struct buffer url = {};
	const char *base = http->options->url;
	int length = (int)strlen(base) - text_ends_with(base, "/");

	buffer_printf(&url, "%.*s", length, base);
	TRY_ALLOC(!url.failed);
	buffer_printf(&url, "%s?%s",
		      text_ends_with((char *)url.data, INGEST_PATH) ? "" : INGEST_PATH, query);
	TRY_ALLOC(!url.failed && SET(http, URL, url.data) == CURLE_OK);
	return NULL;
}

/* A proxy's error page may quote the request, with the secret as it is or in base 64. */
static bool may_hold_secret(const char *reply, const char *secret)
{
	const char *colon = secret ? strchr(secret, ':') : NULL;

	return secret && (strstr(reply, colon ? colon + 1 : secret) || strcasestr(reply, "basic "));
}

static void read_answer(struct http *http, const char *secret, struct http_answer *answer)
{
	const char *reply = http->reply.size ? (const char *)http->reply.data : "";
	curl_off_t seconds = 0;

	*answer = (struct http_answer){};
	http->curl.easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &answer->status);
	http->curl.easy_getinfo(http->handle, CURLINFO_RETRY_AFTER, &seconds);
	answer->retry_after = seconds > 0 ? min_u64(seconds, UINT32_MAX) * SECOND : 0;
	if (!may_hold_secret(reply, secret))
		snprintf(answer->text, sizeof(answer->text), "%.*s", (int)strcspn(reply, "\r\n"),
			 reply);
}

struct error *http_post(struct http *http, const char *query, const void *body, size_t size,
			struct http_answer *answer)
{
	CLEANUP(buffer_deinit) struct buffer secret = {};

	TRY(read_secret(http, &secret));
	TRY(set_url(http, query));
	SET(http, POSTFIELDSIZE_LARGE, (curl_off_t)size);
	SET(http, POSTFIELDS, body);
	buffer_deinit(&http->reply);
	http->failure[0] = '\0';

	CURLcode code = http->curl.easy_perform(http->handle);

	if (code != CURLE_OK)
		return error_create("%s", *http->failure ? http->failure
							 : http->curl.easy_strerror(code));
	read_answer(http, (const char *)secret.data, answer);
	return NULL;
}
