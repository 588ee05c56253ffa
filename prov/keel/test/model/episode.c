/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One job. Each storm of faults is far shorter than the peer timeout, and the job must then finish
 * all that it began. Only the harsh faults allow the nodes that they hit to give each other up.
 */
#include "core/worker.h"
#include "model.h"

#define STORMS 4
#define FAULTS_PER_STORM 16
#define LONGEST_FAULT (2 * KEEL_SECOND)
#define LONGEST_GAP (300 * KEEL_MILLISECOND)
#define HANG_TIME (40 * PEER_TIMEOUT)

uint64_t faults_injected;

static bool losable[MOST_NODES][MOST_NODES], lost_an_adapter[MOST_NODES];
static bool harsh, crowded, storming, ending;
static int faults_left;
static struct keel_timer next_fault, watchdog, closes[MOST_NODES];
static struct repair {
	struct keel_timer due;
	struct node *node;
	unsigned int adapter;
} repairs[MOST_NODES][MOST_ADAPTERS];

bool may_be_lost(const struct node *one, const struct node *other)
{
	return losable[one->index][other->index] || losable[other->index][one->index];
}

bool has_lost_an_adapter(const struct node *node)
{
	return lost_an_adapter[node->index];
}

static void allow_loss_of(const struct node *node)
{
	memset(losable[node->index], true, sizeof(losable[node->index]));
}

static struct node *random_node(void)
{
	return &nodes[random_below(node_count)];
}

static bool is_alive(const struct node *node)
{
	return node->life == RUNNING || node->life == CLOSING;
}

static void cut_between(const struct node *from, const struct node *to, uint64_t time)
{
	for (unsigned int i = 0; i < MOST_ADAPTERS * MOST_ADAPTERS; i++)
		fabric_cut(port_number(from, i / MOST_ADAPTERS), port_number(to, i % MOST_ADAPTERS),
			   time);
}

static void repair_port(struct keel_timer *event)
{
	struct repair *repair = container_of(event, struct repair, due);

	if (!is_alive(repair->node))
		return;
	/* Only the service thread takes an adapter back into use, so it has seen it die. */
	if (repair->node->interface->ports[repair->adapter]->adapter->dead &&
	    repair->node->interface->port_events[repair->adapter].changed)
		event_start(event, 16 * KEEL_MILLISECOND);
	else
		fabric_set_port(repair->node, repair->adapter, true, false);
}

static void take_port_down(struct node *node, bool kills_adapter, uint64_t time)
{
	unsigned int adapter = random_below(MAX(node->adapter_count, 1));
	struct repair *repair = &repairs[node->index][adapter];

	if (repair->due.due || !node->adapter_count)
		return;
	*repair = (struct repair){{.expired = repair_port}, node, adapter};
	lost_an_adapter[node->index] |= kills_adapter;
	fabric_set_port(node, adapter, false, kills_adapter);
	event_start(&repair->due, time);
}

/* A close blocks, and the storm and other closes go on while it sleeps. */
static void close_node(struct keel_timer *event)
{
	struct node *node = &nodes[event - closes];

	if (node->life != RUNNING)
		return;
	if (node->stopped_until > keel_now()) {
		event_start(event, node->stopped_until - keel_now());
		return;
	}
	note("node %d closes", node->index);
	node->life = CLOSING;
	application_close(node);
	node->life = CLOSED;
	note("node %d has closed", node->index);
}

static void schedule_close(const struct node *node, uint64_t delay)
{
	closes[node->index].expired = close_node;
	event_start(&closes[node->index], delay);
}

static struct keel_worker *worker_of(const struct node *node)
{
	return container_of(node->interface, struct keel_worker, interface);
}

/* A ring cannot be corrupted on its way, so the protocols' own complaint stands in for that. */
static void corrupt(struct node *node, const struct node *peer)
{
	struct keel_peer *victim = keel_peer_find(worker_of(node), peer->id);

	losable[node->index][peer->index] = true;
	lanes_corrupt(peer, node);
	running = node;
	if (victim && victim->cm.state == KEEL_CM_SHM_CONNECTED)
		keel_peer_reject(victim, "a malformed packet");
	running = NULL;
}

static const char *inject_harsh_fault(struct node *node, struct node *peer)
{
	uint64_t time = PEER_TIMEOUT / 2 + random_below(3 * PEER_TIMEOUT);

	switch (random_below(8)) {
	case 0:
		if (node->life != RUNNING)
			return NULL;
		allow_loss_of(node);
		application_stop(node);
		hang_up_sockets(node);
		node->life = DEAD;
		return "death";
	case 1:
	case 6:
		corrupt(node, peer);
		return "corruption";
	case 2:
		allow_loss_of(node);
		node->stopped_until = keel_now() + time;
		return "long stop";
	case 3:
	case 4:
	case 5:
		losable[node->index][peer->index] = true;
		cut_between(node, peer, time);
		cut_between(peer, node, one_in(2) ? time : 0);
		return "long outage";
	default:
		if (node->life != RUNNING)
			return NULL;
		application_forget(node, peer);
		return "removed address";
	}
}

/* Returns the fault's name, or NULL if there was none. */
static const char *inject_fault(struct node *node, struct node *peer)
{
	uint64_t time = random_time(20 * KEEL_MICROSECOND, LONGEST_FAULT),
		 until = keel_now() + time;

	if (!is_alive(node))
		return NULL;
	if (harsh && one_in(5))
		return inject_harsh_fault(node, peer);
	switch (random_below(16)) {
	case 0:
	case 1:
	case 2:
		lanes_fail_between(node, peer);
		return "lane error";
	case 3:
		fabric_cut(port_number(node, random_below(MOST_ADAPTERS)),
			   port_number(peer, random_below(MOST_ADAPTERS)), time);
		return "one path down";
	case 4:
		cut_between(node, peer, LONGEST_FAULT / 4 + time / 2);
		return "one direction down";
	case 5:
		take_port_down(node, false, time);
		return "port down";
	case 6:
		take_port_down(node, one_in(3), time);
		return "port or adapter down";
	case 7:
	case 8:
		fabric_spoil_datagrams(time);
		return "lost, late and repeated datagrams";
	case 9:
		node->stopped_until = MAX(node->stopped_until, until);
		return "stop";
	case 10:
		application_compute(node, one_in(8) ? 3 * PEER_TIMEOUT : time);
		return "computing";
	case 11:
		node->short_until[SHORT_OF_FIRMWARE] = until;
		return "busy firmware";
	case 12:
	case 13:
		node->short_until[random_below(WITHOUT_SOCKETS)] = until;
		return "shortage";
	case 14:
		fabric_repeat_datagram(peer, node);
		return "old datagram";
	default:
		if (node->life != RUNNING || !one_in(4))
			return NULL;
		schedule_close(node, 0);
		return "close";
	}
}

static void strike(struct node *node, struct node *peer)
{
	const char *name = inject_fault(node, peer);

	if (!name)
		return;
	note("fault at node %d, towards node %d: %s", node->index, peer->index, name);
	faults_injected++;
	faults_left--;
}

/* Short-lived states would hardly ever meet a fault at a random time, so some come just after. */
static struct {
	struct keel_timer due;
	struct node *node, *peer;
} ambush;

static void corrupt_new_message(struct node *node, struct node *peer)
{
	corrupt(node, peer);
	application_compute(node, random_time(KEEL_MILLISECOND, LONGEST_FAULT));
	application_start_operation(peer, node);
	faults_injected++;
}

static void spring_ambush(struct keel_timer *event KEEL_UNUSED)
{
	bool swaps = one_in(2);
	struct node *one = swaps ? ambush.peer : ambush.node,
		    *other = swaps ? ambush.node : ambush.peer;

	if (one_in(2))
		fabric_repeat_datagram(one, other);
	else if (harsh && crowded && is_alive(one) && other->life == RUNNING && one_in(16))
		corrupt_new_message(one, other);
	else if (ending && one_in(2))
		schedule_close(ambush.node, 0);
	else if (storming && faults_left > 0)
		strike(one, other);
}

void episode_state_entered(struct node *node, struct node *peer)
{
	if (ambush.due.due || !one_in(3))
		return;
	ambush.node = node;
	ambush.peer = peer;
	ambush.due.expired = spring_ambush;
	event_start(&ambush.due, KEEL_MICROSECOND);
}

/* The sender sees that packet complete, so a close at this moment is the most likely to lose it. */
void episode_packet_came_late(const struct node *sender)
{
	if ((storming || ending) && one_in(4))
		schedule_close(sender, 0);
}

static void continue_storm(struct keel_timer *event)
{
	struct node *node = random_node(), *peer = random_node();

	for (int i = (int)random_below(4); i > 0; i--) {
		struct node *from = one_in(2) ? node : random_node();

		if (from->life == RUNNING)
			application_start_operation(from, from == node ? peer : node);
	}
	if (one_in(2))
		strike(node, peer);
	else
		faults_left -= one_in(8);
	storming = faults_left > 0;
	if (storming)
		event_start(event, random_time(KEEL_MICROSECOND, LONGEST_GAP));
}

static void report_hang(struct keel_timer *event KEEL_UNUSED)
{
	workload_report_hang();
}

static void finish_work(void)
{
	event_start(&watchdog, HANG_TIME);
	for (uint64_t pause = KEEL_MILLISECOND; storming || !workload_is_done();
	     pause = MIN(2 * pause, KEEL_SECOND))
		run_for(pause);
}

/* An outage of any length must do no harm while nothing needs the peers. */
static void outlast_idle_outage(void)
{
	run_for(2 * PEER_TIMEOUT);
	note("an outage begins while all are idle");
	FOR_EACH_NODE(from)
		FOR_EACH_NODE(to)
			cut_between(from, to, 3 * PEER_TIMEOUT);
	faults_injected++;
	run_for(3 * PEER_TIMEOUT);
}

static void open_nodes(void)
{
	bool shares_hosts = one_in(5), heavy = random_below(5) < 2, has_dc = one_in(3);
	struct keel_params params = {
		.peer_timeout = PEER_TIMEOUT / KEEL_SECOND,
		.send_window = 4 << random_below(4),
		.eager_limit = 10000,
		.unexpected_limit = one_in(4) ? 16 << 10 : 64 << 20,
		.max_connections = crowded ? 4 << heavy : 64,
		.dc = one_in(4) ? 1 : KEEL_AUTO,
		.rc_peers = random_below(3),
		.rc_threshold = 2 << random_below(6),
		.bulk_lanes = KEEL_MAX_BULK_LANES,
		.stripe_size = heavy ? 64 : 1024,
		.shared_memory = shares_hosts,
		.background_progress = one_in(8),
		.ack_timeout = 14,
		.retry_count = 7,
	};

	node_count = crowded ? MOST_NODES - (int)random_below(2) : 2 + (int)random_below(3);
	FOR_EACH_NODE(node) {
		int index = (int)(node - nodes);

		*node = (struct node){.index = index,
				      .host = shares_hosts ? (int)random_below(2) : index,
				      .params = params,
				      .adapter_count = 1 + random_below(MOST_ADAPTERS)};
		if (has_dc && !one_in(8)) {
			node->dc_version = one_in(16) ? 1 : 2;
			node->dc_is_broken = one_in(16);
			node->mtu = IBV_MTU_1024;
		}
		if (shares_hosts && one_in(4))
			node->short_until[WITHOUT_SOCKETS] =
				keel_now() + random_time(KEEL_SECOND, 4 * PEER_TIMEOUT);
		/* A node without an adapter reaches no other host, and none without a socket. */
		if (shares_hosts && one_in(16)) {
			node->adapter_count = 0;
			allow_loss_of(node);
		}
		application_open(node);
		/* These stand for the many peers and ranks of a large job. */
		worker_of(node)->parking.most_awake = random_below(3);
		worker_of(node)->admission.share =
			MIN(worker_of(node)->admission.share, 1 + random_below(4));
		if (heavy)
			application_prefer_long(node);
	}
}

/* What is left of the dead has to be freed too. They close without waiting for anyone. */
static void end_episode(void)
{
	FOR_EACH_NODE(node)
		while (is_alive(node))
			run_for(KEEL_SECOND);
	FOR_EACH_NODE(node) {
		event_start(&watchdog, HANG_TIME);
		if (node->life == DEAD) {
			node->life = RUNNING;
			node->stopped_until = 0;
			running = node;
			keel_worker_stop(worker_of(node));
			close_node(&closes[node->index]);
		}
	}
	FOR_EACH_NODE(node) {
		event_cancel(&closes[node->index]);
		for (size_t i = 0; i < MOST_ADAPTERS; i++)
			event_cancel(&repairs[node->index][i].due);
	}
	event_cancel(&ambush.due);
	event_cancel(&watchdog);
	fabric_reset();
	workload_reset();
	memory_check_released();
}

void run_episode(uint64_t seed)
{
	world_reset(seed);
	memset(losable, 0, sizeof(losable));
	memset(lost_an_adapter, 0, sizeof(lost_an_adapter));
	next_fault.expired = continue_storm;
	watchdog.expired = report_hang;
	harsh = one_in(3);
	crowded = one_in(2);
	open_nodes();
	for (int storm = 0; storm < STORMS; storm++) {
		faults_left = FAULTS_PER_STORM;
		storming = true;
		ending = storm == STORMS - 1;
		event_start(&next_fault, 0);
		/* In the last storm all close, with whatever they have under way. */
		for (int i = 0; ending && i < node_count; i++)
			schedule_close(&nodes[i], random_time(KEEL_MILLISECOND, 4 * LONGEST_FAULT));
		finish_work();
		run_for(one_in(4) ? random_time(KEEL_SECOND, 4 * PEER_TIMEOUT) : 2 * LONGEST_FAULT);
		if (one_in(16) && !harsh)
			outlast_idle_outage();
	}
	end_episode();
}
