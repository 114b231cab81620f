/* Connects to the Unix sockets on which runtimes take commands. Any thread may call these. */
#pragma once

/* The process at the other end of a socket, in our pid namespace, or 0. */
int socket_peer(int fd);
/*
 * A non-blocking connection to the socket `name` in `folder`, or a negated errno value: -ENOENT
 * unless the process `pid` listens on it. Follows no link, which could lead out of the folder.
 */
int socket_connect_to(int pid, int folder, const char *name);
