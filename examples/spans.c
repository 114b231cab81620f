/*
 * Serves three made-up requests, each in a span of its own.
 *
 *	cc -O2 spans.c -Wl,--export-dynamic-symbol=otel_thread_ctx_v1 -o spans
 *	mixprof record ./spans
 *	mixprof report --sort span_id,route
 */
#include <mixprof_span.h>

enum {
	ROUTE
};

static const char *const keys[] = { "route", NULL };

static void work(int milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end) {
		for (volatile int i = 0; i < 10000;)
			i = i + 1;
	}
}

/* A server takes the trace's id from the request's traceparent header, and draws the span's. */
static void serve(uint8_t number, const char *route, int milliseconds)
{
	const uint8_t trace_id[16] = { 0x4b, 0xf9, 0x2f, 0x35, number };
	const uint8_t span_id[8] = { 0x00, 0xf0, 0x67, 0xaa, number };
	struct mixprof_span span;

	mixprof_span_begin(&span, trace_id, span_id, 1);
	mixprof_span_set(&span, ROUTE, route);
	work(milliseconds);
	mixprof_span_end(&span);
}

int main(void)
{
	int code = mixprof_span_init(keys);

	if (code)
		fprintf(stderr, "samples will lack their route: %s\n", strerror(code));
	serve(1, "/cart", 100);
	serve(2, "/search", 300);
	serve(3, "/cart", 100);
	return 0;
}
