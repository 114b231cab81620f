/* The native part of a tracer: the variable that OpenTelemetry specifies, and nothing else. */

__thread const void *otel_thread_ctx_v1;

void attach(const void *record)
{
	otel_thread_ctx_v1 = record;
}
