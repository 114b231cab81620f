/* Chooses the methods of a profile for an ahead-of-time compiler, from runtime events and samples.
 */
#pragma once

#include "common/intern.h"
#include "formats/exporter.h"

/* A runtime event about a method or an image. */
struct described {
	const char *name;
	struct interned detail; /* empty for a method that is known only from samples */
	uint32_t process;       /* differs between any two processes of any two streams */
	uint64_t weight;        /* of the samples whose innermost method it is */
};

typedef VECTOR(struct described) described_vector;

struct aot_format {
	const char *runtime;
	uint8_t method_tag; /* the first byte of the details that it takes */
	uint8_t image_tag;  /* or 0 */
	bool takes_names;   /* of methods that were only sampled */
	const char *remedy; /* for an input with no methods */
	/* `total` also counts the methods that were not chosen. */
	struct error *(*write)(const described_vector *methods, const described_vector *images,
			       const struct export_options *options, FILE *out, size_t total);
};

/* An exporter's create_sink() and complete(). */
struct error *aot_chooser_create(const struct aot_format *format,
				 const struct export_options *options, FILE *out,
				 struct sink **sink);
struct error *aot_chooser_complete(struct sink *sink);
