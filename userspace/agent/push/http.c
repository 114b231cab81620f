#include "agent/push/http.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <errno.h>

#include "common/clock.h"
#include "common/dynamic_library.h"
#include "common/file.h"
#include "common/text.h"
#include "common/vector.h"
#include "common/version.h"

#define DEFAULT_TIMEOUT (30 * SECOND)
#define LONGEST_REPLY (1 << 20)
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
	char type_header[64];
	VECTOR(struct curl_slist) headers;
	char failure[CURL_ERROR_SIZE];
	struct buffer reply;
};

#define SET(http, option, value) (http)->curl.easy_setopt((http)->handle, CURLOPT_##option, value)

struct error *http_check_url(const char *setting, const char *url)
{
	if (!text_starts_with(url, "http://") && !text_starts_with(url, "https://"))
		return error_create("%s takes a URL that starts with http:// or https://", setting);
	const char *host = strstr(url, "//") + 2;

	if (strchr(host, '@'))
		return error_create(
			"a URL shows in logs and lists of processes; take the password out "
			"of %s, and put USER:PASSWORD in --basic-auth-file",
			setting);
	if (!*host || *host == '/' || strpbrk(host, "?# \t\r\n"))
		return error_create("%s takes a host and a path, with no query and no spaces",
				    setting);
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
	return http_check_url("--push", options->url);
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
	if (http->reply.size < LONGEST_REPLY)
		buffer_append(&http->reply, data, size);
	return size;
}

static int is_past_deadline(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
			    curl_off_t sent)
{
	const struct http *http = context;

	(void)to_get, (void)got, (void)to_send, (void)sent;
	return clock_now() > *http->deadline;
}

static bool add_header(struct http *http, const char *line)
{
	return vector_push(&http->headers, (struct curl_slist){ (char *)line });
}

static const char *next_header(const char *line)
{
	return line + strlen(line) + 1;
}

static struct error *set_headers(struct http *http, const struct http_request *request)
{
	const char *tenant = http->options->tenant;

	snprintf(http->tenant_header, sizeof(http->tenant_header), "X-Scope-OrgID: %s",
		 tenant ?: "");
	snprintf(http->type_header, sizeof(http->type_header), "Content-Type: %s",
		 request->content_type);
	http->headers.count = 0;
	TRY_ALLOC(add_header(http, http->type_header) && add_header(http, "Expect:"));
	TRY_ALLOC(!tenant || add_header(http, http->tenant_header));
	TRY_ALLOC(!request->is_gzipped || add_header(http, "Content-Encoding: gzip"));
	for (const char *line = http->options->headers ?: ""; *line; line = next_header(line))
		TRY_ALLOC(add_header(http, line));
	for (size_t i = 1; i < http->headers.count; i++)
		http->headers.items[i - 1].next = &http->headers.items[i];
	SET(http, HTTPHEADER, http->headers.items);
	return NULL;
}

static struct error *configure(struct http *http)
{
	const struct http_options *options = http->options;
	const char *files[] = { options->ca_file, options->certificate_file, options->key_file };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (files[i] && access(files[i], R_OK) != 0)
			return error_from_errno(errno, "cannot read %s", files[i]);
	}
	SET(http, USERAGENT, "mixprof/" MIXPROF_VERSION_TEXT);
	SET(http, NOSIGNAL, 1L);
	SET(http, TIMEOUT_MS,
	    (long)max_u64((options->timeout ?: DEFAULT_TIMEOUT) / MILLISECOND, 1));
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
	/* A password may start or end with blanks, but a token may not. */
	const char *blanks = options->token_file ? " \t\r\n" : "\r\n";

	text += text_byte_order_mark_length(text);
	text += strspn(text, blanks);
	size_t length = strlen(text);

	while (length && strchr(blanks, text[length - 1]))
		length--;
	if (!length || strcspn(text, "\r\n") < length ||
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
	vector_deinit(&http->headers);
	free(http);
}

static struct error *set_url(struct http *http, const struct http_request *request)
{
	CLEANUP(buffer_deinit) struct buffer url = {};
	const char *base = http->options->url;

	buffer_printf(&url, "%.*s",
		      (int)strlen(base) - (request->path && text_ends_with(base, "/")), base);
	TRY_ALLOC(!url.failed);
	if (request->path && text_ends_with((char *)url.data, request->replaced_path))
		url.size -= strlen(request->replaced_path);
	buffer_printf(&url, "%s", request->path ?: "");
	TRY_ALLOC(!url.failed && SET(http, URL, url.data) == CURLE_OK);
	return NULL;
}

static bool reply_holds(const struct http *http, const char *text)
{
	return http->reply.data && memmem(http->reply.data, http->reply.size, text, strlen(text));
}

/* The reply may be binary, which rules out strcasestr(). */
static bool reply_names_basic(const struct http *http)
{
	const size_t length = strlen("basic ");

	for (size_t i = 0; i + length <= http->reply.size; i++) {
		if (strncasecmp((const char *)http->reply.data + i, "basic ", length) == 0)
			return true;
	}
	return false;
}

/* A proxy's error page may quote the request, with the secret as it is or in base 64. */
static bool may_hold_secret(const struct http *http, const char *secret)
{
	const char *colon = secret ? strchr(secret, ':') : NULL;

	for (const char *line = http->options->headers ?: ""; *line; line = next_header(line)) {
		if (reply_holds(http, strrchr(line, ' ') + 1))
			return true;
	}
	return secret && (reply_holds(http, colon ? colon + 1 : secret) || reply_names_basic(http));
}

void http_answer_quote(struct http_answer *answer, struct cursor part)
{
	*answer->text = '\0';
	if (part.size && !answer->may_hold_secret)
		snprintf(answer->text, sizeof(answer->text), "%.*s", (int)part.size, part.data);
	answer->text[strcspn(answer->text, "\r\n")] = '\0';
}

static void read_answer(struct http *http, const char *secret, struct http_answer *answer)
{
	curl_off_t seconds = 0;

	*answer = (struct http_answer){
		.body = cursor_over(http->reply.data ?: (void *)"", http->reply.size),
		.is_cut = http->reply.size >= LONGEST_REPLY || http->reply.failed,
		.may_hold_secret = may_hold_secret(http, secret),
	};
	http->curl.easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &answer->status);
	http->curl.easy_getinfo(http->handle, CURLINFO_RETRY_AFTER, &seconds);
	answer->retry_after = seconds > 0 ? min_u64(seconds, UINT32_MAX) * SECOND : 0;
	http_answer_quote(answer, answer->body);
}

struct error *http_post(struct http *http, const struct http_request *request,
			struct http_answer *answer)
{
	CLEANUP(buffer_deinit) struct buffer secret = {};

	TRY(read_secret(http, &secret));
	TRY(set_url(http, request));
	TRY(set_headers(http, request));
	SET(http, POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
	SET(http, POSTFIELDS, request->body.data);
	buffer_deinit(&http->reply);
	http->failure[0] = '\0';

	CURLcode code = http->curl.easy_perform(http->handle);

	if (code != CURLE_OK)
		return error_create("%s", *http->failure ? http->failure
							 : http->curl.easy_strerror(code));
	read_answer(http, (const char *)secret.data, answer);
	return NULL;
}
