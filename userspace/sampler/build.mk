include userspace/sampler/counters.mk
