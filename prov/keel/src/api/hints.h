/* SPDX-License-Identifier: BSD-2-Clause */
/* What keel offers in an fi_info, and whether that meets the application's hints. */
#ifndef KEEL_API_HINTS_H
#define KEEL_API_HINTS_H

#include "base/compiler.h"

/* FI_PROGRESS_CONTROL_UNIFIED, which older headers lack. It implies manual progress. */
#define KEEL_PROGRESS_UNIFIED (FI_PROGRESS_MANUAL + 1)

/* What later versions of the API have added to fi_domain_attr, behind tclass. */
struct keel_domain_additions {
	size_t max_ep_auth_key;			     /* from 1.20 */
	uint32_t max_group_id;			     /* from 2.0 */
	uint64_t max_cntr_value, max_err_cntr_value; /* from 2.5 */
};

static inline struct keel_domain_additions *keel_additions_of(const struct fi_domain_attr *attr)
{
	return (void *)((char *)attr + offsetof(struct fi_domain_attr, tclass) + sizeof(uint64_t));
}

extern const struct fi_tx_attr keel_offered_tx_attr;
extern const struct fi_rx_attr keel_offered_rx_attr;
extern const struct fi_ep_attr keel_offered_ep_attr;
extern const struct fi_domain_attr keel_offered_domain_attr;

/* Logs the reason, and returns false. */
bool keel_hints_refuse(const char *reason);

/* The capabilities that the hints' attributes name. */
uint64_t keel_hints_attribute_caps(const struct fi_info *hints);

/* False, with the reason logged, if the hints cannot be met. Their addresses are not looked at. */
bool keel_hints_fit(uint32_t version, const struct fi_info *hints);

/* The same for what rules out only FI_EP_MSG. */
bool keel_hints_allow_connections(const struct fi_info *hints);

/* The same for what depends on the node. `traffic_class` is that of the best port. */
bool keel_hints_fit_node(const struct fi_info *hints, bool has_port, size_t traffic_class);

#endif
