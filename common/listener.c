#include "common/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

#define HOST_SIZE 256
#define PORT_SIZE 6

static struct error *split_address(const char *flag, const char *address, char host[HOST_SIZE],
				   const char **port)
{
	const char *colon = strrchr(address, ':');
	bool has_brackets = address[0] == '[' && colon && colon[-1] == ']';

	*port = colon ? colon + 1 : address;
	if (colon)
		snprintf(host, HOST_SIZE, "%.*s", (int)(colon - address) - 2 * has_brackets,
			 address + has_brackets);
	else
		snprintf(host, HOST_SIZE, "127.0.0.1");
	if (!**port || (*port)[strspn(*port, "0123456789")] ||
	    strtoul(*port, NULL, 10) > UINT16_MAX || (!has_brackets && strpbrk(host, ":[]/")))
		return error_create("%s takes PORT, HOST:PORT or [IPV6]:PORT, not '%s'", flag,
				    address);
	return NULL;
}

struct error *listener_check_address(const char *flag, const char *address)
{
	char host[HOST_SIZE];
	const char *port;

	return split_address(flag, address, host, &port);
}

/* -1, with errno set, on failure. */
static int listen_at(const struct addrinfo *place)
{
	cleanup_close int fd =
		socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) != 0 ||
	    (place->ai_family == AF_INET6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) != 0) ||
	    bind(fd, place->ai_addr, place->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0)
		return -1;
	return take_fd(&fd);
}

/* A socket on IPv6's wildcard takes IPv4 too, but the kernel may lack IPv6. */
static const char *wildcard(void)
{
	cleanup_close int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);

	return fd < 0 ? "0.0.0.0" : "::";
}

static void find_address(int fd, char bound[static LISTENER_ADDRESS_SIZE])
{
	struct sockaddr_storage place = {};
	socklen_t size = sizeof(place);
	char host[HOST_SIZE] = "";
	char port[PORT_SIZE] = "";

	if (getsockname(fd, (struct sockaddr *)&place, &size) == 0)
		getnameinfo((struct sockaddr *)&place, size, host, sizeof(host), port, sizeof(port),
			    NI_NUMERICHOST | NI_NUMERICSERV);
	snprintf(bound, LISTENER_ADDRESS_SIZE, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

struct error *listener_open(const char *flag, const char *address, int *fd,
			    char bound[static LISTENER_ADDRESS_SIZE])
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	struct addrinfo *places;
	char host[HOST_SIZE];
	const char *port;

	TRY(split_address(flag, address, host, &port));
	int code = getaddrinfo(*host ? host : wildcard(), port, &hints, &places);

	if (code)
		return error_create("cannot listen on %s: %s", address, gai_strerror(code));
	*fd = listen_at(places);
	code = errno;
	freeaddrinfo(places);
	if (*fd < 0)
		return error_create("cannot listen on %s: %s; choose another with %s", address,
				    strerror(code), flag);
	find_address(*fd, bound);
	return NULL;
}
