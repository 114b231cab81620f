# Only the C++ and Rust demanglers are taken from libiberty; docs/symbols.md has their licences.
LIBRARIES += -liberty
