/* The end of a pipeline that calls a library user's callbacks, in the types of mixprof.h. */
#pragma once

#include "common/log.h"
#include "mixprof.h"
#include "profile/quality/quality.h"

struct public_sink {
	struct sink sink;
	struct logger logger; /* passes warnings on */
	struct mixprof_callbacks callbacks;
	struct quality quality;
	bool has_enough;        /* on_sample() returned false */
	bool fails_when_enough; /* with ECANCELED, which is how a sink stops its source */

	const struct stream_info *info;
	VECTOR(struct mixprof_frame) frames;
	VECTOR(const struct mixprof_frame *) frame_pointers;
	VECTOR(struct mixprof_label) labels;
	VECTOR(const struct mixprof_label *) label_pointers;
};

/* The sink must not move afterwards. */
void public_sink_init(struct public_sink *sink, const struct mixprof_callbacks *callbacks);
void public_sink_deinit(struct public_sink *sink);
