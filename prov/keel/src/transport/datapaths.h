/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one list of data paths. The fast path is written once, as inline functions that take an entry
 * as a constant, and these macros instantiate it for each.
 */
#ifndef KEEL_TRANSPORT_DATAPATHS_H
#define KEEL_TRANSPORT_DATAPATHS_H

#include "hca/queues.h"

/* Whose inline functions send on a lane. Any other transport's lane goes through its table. */
enum keel_datapath {
	KEEL_DATAPATH_NONE,
	KEEL_DATAPATH_SHM,
	KEEL_DATAPATH_VERBS,
	KEEL_DATAPATH_MLX5,
	KEEL_DATAPATH_DC,
	KEEL_DATAPATH_TABLE,
};

/* The kinds of queue that received packets come from. */
enum keel_source {
	KEEL_SOURCE_VERBS = KEEL_DRIVER_VERBS,
	KEEL_SOURCE_MLX5 = KEEL_DRIVER_MLX5,
	KEEL_SOURCE_MLX4 = KEEL_DRIVER_MLX4,
	KEEL_SOURCE_TABLE,
	KEEL_SOURCE_SHM,
};

/* Each list has the most common entry first. */
#define KEEL_DATAPATHS(X)     \
	X(KEEL_DATAPATH_MLX5) \
	X(KEEL_DATAPATH_SHM) X(KEEL_DATAPATH_VERBS) X(KEEL_DATAPATH_DC) X(KEEL_DATAPATH_TABLE)

/* The sources in which a few loads show whether something has arrived. */
#define KEEL_FAST_SOURCES(X) X(KEEL_SOURCE_MLX5) X(KEEL_SOURCE_MLX4) X(KEEL_SOURCE_SHM)
#define KEEL_SOURCES(X) KEEL_FAST_SOURCES(X) X(KEEL_SOURCE_VERBS) X(KEEL_SOURCE_TABLE)

/* Whether a short send on it calls no function. */
KEEL_INLINE bool keel_datapath_is_leaf(enum keel_datapath datapath)
{
	return datapath == KEEL_DATAPATH_MLX5 || datapath == KEEL_DATAPATH_SHM;
}

KEEL_INLINE enum keel_driver keel_datapath_driver(enum keel_datapath datapath)
{
	return datapath == KEEL_DATAPATH_MLX5 ? KEEL_DRIVER_MLX5 : KEEL_DRIVER_VERBS;
}

#endif
