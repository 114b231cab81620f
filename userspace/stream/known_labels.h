/* The keys of the labels that mixprof works out itself. Recordings store them, so never rename. */
#pragma once

/* Of a process. In the agent, every sample has a service and a host. */
#define SERVICE_LABEL "service"
#define VERSION_LABEL "version"
#define NAMESPACE_LABEL "namespace" /* Kubernetes' */
#define POD_LABEL "pod"
#define CONTAINER_NAME_LABEL "container_name" /* in its pod; `container` is the built-in id */
#define UNIT_LABEL "unit"                     /* systemd's, in full: "getty@tty1.service" */
#define HOST_LABEL "host"
#define FOLDER_LABEL "folder" /* only in a report of several */

/* Of a request, in lower-case hexadecimal. */
#define TRACE_ID_LABEL "trace_id" /* 32 digits */
#define SPAN_ID_LABEL "span_id"   /* 16 digits */

/* Comes before a key that a target chose, and that has a meaning already. */
#define RENAMED_PREFIX "exported_"
