/* SPDX-License-Identifier: BSD-2-Clause */
#include "crowd.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t own_members = 1;

/*
 * keel yields after a few empty polls. Among hundreds of endpoints most polls are empty, and a
 * busy machine would then run a rank for only a few of them at a time. Yield as one endpoint would.
 */
int sched_yield(void)
{
	static _Thread_local size_t calls;

	return ++calls % own_members ? 0 : (int)syscall(SYS_sched_yield);
}

static void insert_everyone(const struct crowd *crowd, size_t on_rank_0)
{
	size_t most = MAX(on_rank_0, crowd->size - on_rank_0);
	struct address *all = allocate(SIDES * most * sizeof(*all)), *own = &all[rank * most];

	for (size_t member = crowd->first; member < crowd->end; member++)
		own[member - crowd->first] = crowd->members[member]->addresses[rank];
	gather(own, all, most * sizeof(*all));
	for (size_t member = 0; member < crowd->size; member++) {
		size_t place = member < on_rank_0 ? member : most + member - on_rank_0;
		fi_addr_t address;

		CHECK_RETURNS(fi_av_insert(crowd->members[crowd->first]->av, all[place].bytes, 1,
					   &address, 0, NULL),
			      1);
		CHECK_EQUAL(address, member);
	}
	free(all);
}

struct crowd crowd_start(size_t on_rank_0, size_t on_rank_1)
{
	struct crowd crowd = {.size = on_rank_0 + on_rank_1, .first = rank ? on_rank_0 : 0};

	crowd.end = rank ? crowd.size : on_rank_0;
	own_members = crowd.end - crowd.first;
	crowd.members = allocate(crowd.size * sizeof(struct endpoint *));
	for (size_t member = crowd.first; member < crowd.end; member++) {
		struct endpoint *owner = crowd.members[crowd.first];

		step("opening member %zu", member);
		crowd.members[member] =
			endpoint_open(SETUP(.caps = FI_SOURCE, .domain_of = owner, .av_of = owner));
	}
	insert_everyone(&crowd, on_rank_0);
	barrier();
	return crowd;
}

void crowd_finish(struct crowd *crowd)
{
	step("closing");
	endpoint_finish_all();
	free(crowd->members);
}

struct endpoint *crowd_aim(const struct crowd *crowd, size_t from, size_t to)
{
	crowd->members[from]->peers[partner()] = to;
	return crowd->members[from];
}

/* Mostly small, so that the time goes into connections; one in 16 is segmented or read. */
bool everyone_to_everyone(size_t from, size_t to, int round, struct message *message)
{
	uint64_t seed = (uint64_t)round << 32 | from << 16 | to, draw = random_from(seed);
	size_t length = draw % 32 == 0 ? 40 * KIB : draw % 32 == 1 ? 12 * KIB : 0;

	*message = (struct message){.length = length + draw / 32 % 300, .tag = round, .seed = seed};
	return true;
}

bool to_and_from_hub(size_t from, size_t to, int round, struct message *message)
{
	return (!from || !to) && everyone_to_everyone(from, to, round, message);
}

static struct transfer **slot(const struct crowd *crowd, struct transfer **table, size_t own,
			      size_t other)
{
	return &table[(own - crowd->first) * crowd->size + other];
}

struct exchange exchange_post(const struct crowd *crowd, traffic_pattern *pattern, int round)
{
	size_t bytes = (crowd->end - crowd->first) * crowd->size * sizeof(struct transfer *);
	struct exchange exchange = {crowd, pattern, round, allocate(bytes), allocate(bytes)};
	struct message message;

	for (size_t distance = 1; distance < crowd->size; distance++) {
		step("round %d, posting at distance %zu", round, distance);
		for (size_t own = crowd->first; own < crowd->end; own++) {
			size_t other = (own + distance) % crowd->size;
			struct endpoint *endpoint = crowd_aim(crowd, own, other);

			if (pattern(other, own, round, &message)) {
				message = receive_for(&message);
				*slot(crowd, exchange.receives, own, other) =
					post_receive(endpoint, partner(), &message);
			}
			if (pattern(own, other, round, &message))
				*slot(crowd, exchange.sends, own, other) =
					post_send(endpoint, partner(), &message);
		}
	}
	return exchange;
}

void exchange_finish(struct exchange *exchange, void (*meanwhile)(const struct crowd *crowd))
{
	const struct crowd *crowd = exchange->crowd;
	struct message message;

	for (size_t distance = 1; distance < crowd->size; distance++) {
		if (meanwhile)
			meanwhile(crowd);
		for (size_t own = crowd->first; own < crowd->end; own++) {
			size_t other = (own + distance) % crowd->size;
			struct transfer *send = *slot(crowd, exchange->sends, own, other);

			step("round %d, member %zu waits for %zu", exchange->round, own, other);
			crowd_aim(crowd, own, other);
			if (send)
				finish_send(send);
			if (exchange->pattern(other, own, exchange->round, &message))
				finish_receive(*slot(crowd, exchange->receives, own, other),
					       partner(), &message);
		}
	}
	free(exchange->sends);
	free(exchange->receives);
	barrier();
}

uint64_t crowd_counter(const struct crowd *crowd, const char *name)
{
	uint64_t sum = 0;

	for (size_t member = crowd->first; member < crowd->end; member++)
		sum += counter(crowd->members[member], name);
	return sum;
}
