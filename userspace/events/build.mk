# libpfm4 is loaded on demand, so only its headers are needed to build.
LIBRARIES += -ldl
