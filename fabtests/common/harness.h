/* SPDX-License-Identifier: BSD-2-Clause */
/* All that a file of cases needs. Start with case.h. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "batch.h"
#include "case.h"
#include "connected.h"
#include "group.h"
#include "output.h"
#include "path.h"
#include "protocol.h"
#include "rank.h"
#include "region.h"

#endif
