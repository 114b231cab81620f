/*
 * Listens on a TCP address, which is PORT, HOST:PORT or [IPV6]:PORT. PORT alone is on loopback, and
 * :PORT on every interface, for both IPv4 and IPv6.
 */
#pragma once

#include "common/error.h"

#define LISTENER_ADDRESS_SIZE 300

/* `flag` names the option in errors. */
struct error *listener_check_address(const char *flag, const char *address);
/* Gives a non-blocking socket, and the numeric address that it got, with a port in place of 0. */
struct error *listener_open(const char *flag, const char *address, int *fd,
			    char bound[static LISTENER_ADDRESS_SIZE]);
