/* Finds the methods that a .NET runtime described in their assemblies, and refers to them. */
#pragma once

#include "formats/aot/chooser.h"
#include "formats/aot/references.h"

enum resolution {
	RESOLVED,
	LACKS_ASSEMBLY,
	LACKS_ARGUMENTS, /* a generic method or type whose arguments were not told */
	OF_ANOTHER_BUILD,
	RESOLUTION_COUNT,
};

/* Zero it, and add any folders to `assemblies` before the images. */
struct resolver {
	struct references references;
	struct assemblies assemblies;
	struct hash_map modules; /* by process and id; NULL if its assembly was not found */
	char missing[256];       /* the path of the first such */
};

struct resolved_method {
	enum resolution resolution;
	uint32_t token;
	/* Its assembly, and then in order those of its type arguments, each ending in ";". */
	struct buffer group;
};

void resolver_deinit(struct resolver *resolver);
/* Also works out which assemblies the methods' other modules are, by their names and rows. */
struct error *resolver_add_images(struct resolver *resolver, const described_vector *images,
				  const described_vector *methods);
/* Replaces what `out` held. */
struct error *resolver_find(struct resolver *resolver, const struct described *method,
			    struct resolved_method *out);
