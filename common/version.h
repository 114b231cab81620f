/* The product's version. The Makefile reads it from here. */
#pragma once

#define MIXPROF_VERSION_TEXT "0.1.0"
