/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA with a wrong key, range or right fails alone: no memory changes, and the connection goes on.
 */
#include "harness.h"

enum mistake {
	WRONG_KEY,
	ONE_BYTE_TOO_FAR,
	ONE_BYTE_TOO_EARLY,
	ADDRESS_WRAPS,
	NO_RIGHT,
	CLOSED_REGION,
	MISTAKES,
};

static const char *const mistake_names[MISTAKES] = {"wrong key",	  "one byte too far",
						    "one byte too early", "address wraps",
						    "no right",		  "closed region"};

static struct target mistaken_target(const struct region *region, enum mistake mistake)
{
	struct target target = target_in(region, 1, 0, region->length, 1);
	struct fi_rma_iov *piece = target.pieces;

	if (mistake == WRONG_KEY)
		piece->key ^= 0x5a5a5a5a5a5a5a5a;
	else if (mistake == ONE_BYTE_TOO_FAR)
		piece->addr++;
	else if (mistake == ONE_BYTE_TOO_EARLY)
		piece->addr--;
	else if (mistake == ADDRESS_WRAPS)
		piece->addr = UINT64_MAX - region->length / 2;
	return target;
}

static void initiate(struct endpoint *endpoint, const struct target *target,
		     const struct message *message, bool read)
{
	struct operation without_context = {.may_fail = true, .silent = true};
	struct transfer *before = post_send(endpoint, 1, MESSAGE(.length = 20));
	struct transfer *refused, *after;
	struct operation *outcome;

	endpoint->remote_event = &without_context;
	refused = (read ? post_read : post_write)(endpoint, target, message);
	after = post_send(endpoint, 1, MESSAGE(.length = 21));
	outcome = message->call == CALL_INJECT ? &without_context : &refused->operation;
	await(outcome);
	CHECK(outcome->entry.err);
	CHECK(outcome->entry.flags & (read ? FI_READ : FI_WRITE));
	if (read)
		buffer_check(&refused->buffer, 0, 0);
	endpoint->remote_event = NULL;
	transfer_destroy(refused);
	finish_send(before);
	finish_send(after);
}

static void check_refused(struct endpoint *endpoint, enum mistake mistake, struct message message,
			  bool read)
{
	uint64_t right = read ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct region *region = region_share(endpoint, message.length,
					     mistake == NO_RIGHT ? REMOTE_ACCESS & ~right : right);
	struct target target = mistaken_target(region, mistake),
		      own = target_in(region, rank, 0, message.length, 1);

	step("mr_mode %#x, %s of %zu bytes, call %d: %s", endpoint->setup.mr_mode,
	     read ? "read" : "write", message.length, message.call, mistake_names[mistake]);
	region_fill(region, &own, 1);
	if (mistake == CLOSED_REGION)
		region_close(region);
	barrier();
	message.may_fail = true;
	if (!rank) {
		initiate(endpoint, &target, &message, read);
	} else {
		receive_message(endpoint, 0, MESSAGE(.length = 20));
		receive_message(endpoint, 0, MESSAGE(.length = 21));
	}
	barrier();
	region_check(region, &own, 1);
	region_destroy(region);
}

static void check_still_usable(struct endpoint *endpoint)
{
	const struct message message = {.length = 200 * KIB, .flags = FI_DELIVERY_COMPLETE};
	struct region *region = region_share(endpoint, message.length, REMOTE_ACCESS);
	struct target target = target_in(region, partner(), 0, message.length, 1);

	finish_write(post_write(endpoint, &target, &message));
	finish_read(post_read(endpoint, &target, MESSAGE(.length = message.length)));
	region_destroy(region);
}

static void check_mistakes(int mode)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = mode));

	for (enum mistake mistake = 0; mistake < MISTAKES; mistake++) {
		for (int read = 0; read <= 1; read++) {
			check_refused(endpoint, mistake, *MESSAGE(.length = 8), read);
			check_refused(endpoint, mistake, *MESSAGE(.length = 200 * KIB), read);
		}
		check_still_usable(endpoint);
	}
	/* The target must not hear of it, and the initiator must, though it asked for no entry. */
	check_refused(endpoint, WRONG_KEY, *MESSAGE(.length = 8, .data = 1), false);
	check_refused(endpoint, WRONG_KEY, *MESSAGE(.length = 8, .call = CALL_INJECT), false);
	check_still_usable(endpoint);
}

CASE(rma, refused_with_offsets, .seconds = 40)
{
	check_mistakes(OFFSET_MODE);
}

CASE(rma, refused_with_addresses, .seconds = 40)
{
	check_mistakes(VIRTUAL_MODE);
}
