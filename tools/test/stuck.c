/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: stuck NAME PEER STEP...
 *
 * A rank that gets stuck as it is told to. It publishes its address in the file NAME, takes its
 * peer's from the file PEER, goes through the steps, prints "ready", and ends only by a signal.
 *
 *	send:TAG:SIZE, receive:TAG:SIZE, any:TAG:SIZE, write:KEY:SIZE   start an operation
 *	finish    wait for one completion
 *	ready     print "ready" now, and wait for SIGUSR1
 *	more      open two more endpoints in this domain, and one in another
 *	fork      print the pid of a child that lives on
 *	starve    use up the file descriptors
 *	compute   make no more calls; otherwise it polls
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define LIFETIME 300
#define NAP 1000

#define MUST(condition)                                              \
	do {                                                         \
		if (!(condition)) {                                  \
			fprintf(stderr, "failed: %s\n", #condition); \
			exit(EXIT_FAILURE);                          \
		}                                                    \
	} while (0)

struct endpoint {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static char buffer[1 << 20];

static struct fid_domain *open_domain(void)
{
	struct fid_domain *domain;

	MUST(!fi_domain(fabric, info, &domain, NULL));
	return domain;
}

static struct endpoint open_endpoint(struct fid_domain *domain)
{
	struct endpoint self;

	MUST(!fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &self.av, NULL));
	MUST(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &self.cq,
			 NULL));
	MUST(!fi_endpoint(domain, info, &self.ep, NULL));
	MUST(!fi_ep_bind(self.ep, &self.av->fid, 0));
	MUST(!fi_ep_bind(self.ep, &self.cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(!fi_enable(self.ep));
	return self;
}

static void meet(const struct endpoint *self, const char *name, const char *peer)
{
	char address[FI_NAME_MAX];
	size_t length = sizeof(address);
	FILE *file = fopen(name, "w");

	MUST(file && !fi_getname(&self->ep->fid, address, &length));
	MUST(fwrite(address, length, 1, file) == 1 && !fclose(file));
	for (bool complete = false; !complete; usleep(NAP)) {
		file = fopen(peer, "r");
		complete = file && fread(address, length, 1, file) == 1;
		if (file)
			fclose(file);
	}
	MUST(fi_av_insert(self->av, address, 1, NULL, 0, NULL) == 1);
}

static bool poll_once(const struct endpoint *self)
{
	struct fi_cq_tagged_entry entry;

	usleep(NAP);
	return fi_cq_read(self->cq, &entry, 1) == 1;
}

static void start(const struct endpoint *self, char *step)
{
	char *rest = strchr(step, ':');
	uint64_t tag = strtoull(rest + 1, &rest, 0);
	size_t size = strtoull(rest + 1, NULL, 0);

	MUST(size <= sizeof(buffer));
	if (*step == 's')
		MUST(!fi_tsend(self->ep, buffer, size, NULL, 0, tag, NULL));
	else if (*step == 'w')
		MUST(!fi_write(self->ep, buffer, size, NULL, 0, 0, tag, NULL));
	else
		MUST(!fi_trecv(self->ep, buffer, size, NULL, *step == 'a' ? FI_ADDR_UNSPEC : 0, tag,
			       0, NULL));
}

static void fork_child(void)
{
	pid_t child = fork();

	MUST(child >= 0);
	if (!child) {
		printf("child %d\n", getpid());
		sleep(LIFETIME);
		_exit(EXIT_SUCCESS);
	}
}

int main(int count, char **arguments)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_domain *domain;
	struct endpoint self;
	sigset_t resume;

	MUST(hints && count >= 3);
	alarm(LIFETIME);
	setlinebuf(stdout);
	sigemptyset(&resume);
	sigaddset(&resume, SIGUSR1);
	sigprocmask(SIG_BLOCK, &resume, NULL);
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA;
	hints->tx_attr->op_flags = FI_TRANSMIT_COMPLETE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->fabric_attr->prov_name = strdup("keel");
	MUST(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	MUST(!fi_fabric(info->fabric_attr, &fabric, NULL));
	domain = open_domain();
	self = open_endpoint(domain);
	meet(&self, arguments[1], arguments[2]);
	for (char **step = arguments + 3; *step; step++) {
		if (strchr(*step, ':')) {
			start(&self, *step);
		} else if (!strcmp(*step, "finish")) {
			while (!poll_once(&self))
				continue;
		} else if (!strcmp(*step, "ready")) {
			puts("ready");
			sigwaitinfo(&resume, NULL);
		} else if (!strcmp(*step, "more")) {
			open_endpoint(domain);
			open_endpoint(domain);
			open_endpoint(open_domain());
		} else if (!strcmp(*step, "fork")) {
			fork_child();
		} else if (!strcmp(*step, "starve")) {
			MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
		} else {
			MUST(!strcmp(*step, "compute"));
			for (puts("ready");;)
				usleep(NAP);
		}
	}
	for (puts("ready");;)
		poll_once(&self);
}
