/* SPDX-License-Identifier: BSD-2-Clause */
#include "mpi_settings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "options.h"
#include "support/child.h"
#include "support/fold.h"

#define OFI_MTL "--mca pml cm --mca mtl ofi"

struct mpi {
	char launcher[PATH_MAX]; /* as found on PATH */
	char bin[PATH_MAX];	 /* where it really is */
	const char *name;
	char version[64];
	const char *arguments; /* set for Open MPI, which also needs each variable named */
	const char *obstacle, *cure;
	json_t *environment, *window_hints;
};

static bool is_program(const char *path)
{
	struct stat status;

	return !access(path, X_OK) && !stat(path, &status) && S_ISREG(status.st_mode);
}

static bool find_launcher(struct mpi *mpi)
{
	static const char *const names[] = {"mpirun", "mpiexec"};
	const char *rest = getenv("PATH");

	for (size_t length; rest && *rest; rest += length + !!rest[length]) {
		length = strcspn(rest, ":");
		for (size_t i = 0; i < count_of(names) && length; i++) {
			snprintf(mpi->launcher, sizeof(mpi->launcher), "%.*s/%s", (int)length, rest,
				 names[i]);
			if (is_program(mpi->launcher) && realpath(mpi->launcher, mpi->bin)) {
				*strrchr(mpi->bin, '/') = '\0';
				return true;
			}
		}
	}
	return false;
}

/* What a program beside the launcher prints, to be freed, or NULL. */
static char *ask(const struct mpi *mpi, const char *program, const char *argument)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", mpi->bin, program);
	return command_output((const char *const[]){path, argument, NULL}, step_time_limit());
}

static bool read_version(struct mpi *mpi, const char *output, const char *label)
{
	const char *place = output ? strstr(output, label) : NULL;

	return place && sscanf(place, "%*[^0-9]%63[0-9.a-z]", mpi->version) == 1;
}

static void set(struct mpi *mpi, const char *name, const char *value)
{
	json_object_set_new(mpi->environment, name, text("%s", value));
}

static void advise_open_mpi(struct mpi *mpi)
{
	char *components = ask(mpi, "ompi_info", "--parsable");

	mpi->name = "Open MPI";
	mpi->arguments = strtol(mpi->version, NULL, 10) >= 5 ? OFI_MTL
				 " --mca btl self,ofi --mca osc rdma"
							     : OFI_MTL " --mca osc pt2pt";
	if (components && !strstr(components, "mca:mtl:ofi:")) {
		mpi->obstacle = "it has no ofi MTL";
		mpi->cure = "use an Open MPI that was configured with --with-ofi";
	}
	free(components);
}

/* MVAPICH has MPICH's launcher, so only the library's own program tells them apart. */
static void advise_mpich(struct mpi *mpi)
{
	char *about = ask(mpi, "mpichversion", NULL), device[TEXT_SIZE] = "";
	const char *label = about ? strstr(about, "Device:") : NULL;

	mpi->name = read_version(mpi, about, "MVAPICH Version") ||
				    read_version(mpi, about, "MVAPICH2 Version:")
			    ? "MVAPICH"
			    : "MPICH";
	if (!strcmp(mpi->name, "MPICH")) {
		set(mpi, "MPIR_CVAR_CH4_NETMOD", "ofi");
		json_object_set_new(mpi->window_hints, "accumulate_ops", json_string("same_op"));
		json_object_set_new(mpi->window_hints, "disable_shm_accumulate",
				    json_string("true"));
	}
	if (label && sscanf(label, "Device: %255[^\n]", device) == 1 && !strstr(device, "ofi")) {
		mpi->obstacle = "it was built without libfabric";
		mpi->cure = "use a build that was configured with --with-device=ch4:ofi";
	}
	free(about);
}

static void identify(struct mpi *mpi)
{
	char *banner = command_output((const char *const[]){mpi->launcher, "--version", NULL},
				      step_time_limit());

	if (read_version(mpi, banner, "(Open MPI)") || read_version(mpi, banner, "(OpenRTE)")) {
		advise_open_mpi(mpi);
	} else if (read_version(mpi, banner, "Intel(R) MPI")) {
		mpi->name = "Intel MPI";
		set(mpi, "I_MPI_FABRICS", "ofi");
	} else if (read_version(mpi, banner, "HYDRA")) {
		advise_mpich(mpi);
	}
	free(banner);
}

static void set_provider(struct mpi *mpi, const json_t *node)
{
	const char *file = text_of(json_object_get(node, "libfabric"), "provider");
	const char *end = strrchr(file, '/');

	json_object_set_new(mpi->environment, "FI_PROVIDER_PATH",
			    end ? text("%.*s", (int)(end - file), file)
				: text("%s", PROVIDER_DIRECTORY));
	set(mpi, "FI_PROVIDER", "keel");
}

static json_t *list_arguments(const struct mpi *mpi)
{
	json_t *arguments = json_array(), *value;
	const char *rest = mpi->arguments, *name;

	if (!rest)
		return arguments;
	for (size_t length; *rest; rest += length + !!rest[length]) {
		length = strcspn(rest, " ");
		json_array_append_new(arguments, json_stringn(rest, length));
	}
	json_object_foreach(mpi->environment, name, value) {
		json_array_append_new(arguments, json_string("-x"));
		json_array_append_new(arguments, json_string(name));
	}
	return arguments;
}

void mpi_check(json_t *report, const json_t *node)
{
	struct mpi mpi = {.environment = json_object(), .window_hints = json_object()};
	bool found = find_launcher(&mpi);

	set_provider(&mpi, node);
	if (found)
		identify(&mpi);
	json_object_set_new(report, "mpi",
			    json_pack("{ss? ss? so so so so}", "name", mpi.name, "version",
				      mpi.name ? mpi.version : NULL, "launcher",
				      found ? text("%s", mpi.launcher) : json_null(), "environment",
				      mpi.environment, "arguments", list_arguments(&mpi),
				      "window_hints", mpi.window_hints));
	if (!found)
		find(report, "mpi", VERDICT_NOTE,
		     "put the jobs' MPI on PATH, and run this again for its settings",
		     "neither mpirun nor mpiexec is on PATH");
	else if (!mpi.name)
		find(report, "mpi", VERDICT_NOTE,
		     "select libfabric, or OFI, as its manual says, and check with FI_KEEL_STATS=1 "
		     "that keel carries the job",
		     "%s is not of an MPI that keel-doctor knows", mpi.launcher);
	else if (mpi.obstacle)
		find(report, "mpi", VERDICT_WARNING, mpi.cure, "%s %s (%s) cannot use keel: %s",
		     mpi.name, mpi.version, mpi.launcher, mpi.obstacle);
	else
		find(report, "mpi", VERDICT_OK, NULL, "%s %s (%s)", mpi.name, mpi.version,
		     mpi.launcher);
}

static void print_window_hints(json_t *hints)
{
	const char *name;
	json_t *value;

	if (!json_object_size(hints))
		return;
	print_folded(0,
		     "Atomic operations reach keel only on windows that the program creates with "
		     "these hints:");
	json_object_foreach(hints, name, value)
		printf("  MPI_Info_set(info, \"%s\", \"%s\");\n", name, json_string_value(value));
}

/* A shell joins the lines again. An option stays with its values. */
static void print_command(json_t *mpi)
{
	json_t *arguments = array_of(mpi, "arguments");
	size_t column = printf("  %s", strrchr(text_of(mpi, "launcher"), '/') + 1);

	for (size_t next = 0; next <= json_array_size(arguments);) {
		const char *word = json_string_value(json_array_get(arguments, next++));
		char words[TEXT_SIZE] = "";

		keel_append(words, sizeof(words), " %s", word ? word : "./program");
		for (; (word = json_string_value(json_array_get(arguments, next))) && *word != '-';
		     next++)
			keel_append(words, sizeof(words), " %s", word);
		if (column + strlen(words) + strlen(" \\") > line_width()) {
			puts(" \\");
			column = printf("     ");
		}
		column += printf("%s", words);
	}
	putchar('\n');
}

void mpi_print(const json_t *report)
{
	json_t *mpi = json_object_get(report, "mpi"), *value;
	const char *name = text_of(mpi, "name");

	print_folded(0,
		     "Settings for %s, which eval \"$(keel-doctor --env)\" also makes. With "
		     "FI_KEEL_STATS=1 as well, each rank shows that keel carried it.",
		     *name ? name : "any MPI");
	json_object_foreach(json_object_get(mpi, "environment"), name, value)
		printf("  export %s=%s\n", name, quoted(json_string_value(value)));
	if (!*text_of(mpi, "name"))
		return;
	print_command(mpi);
	print_window_hints(json_object_get(mpi, "window_hints"));
}

char *open_mpi_parameter(const json_t *mpi, const char *name)
{
	char bin[PATH_MAX], program[PATH_MAX + NAME_MAX], label[TEXT_SIZE], *output = NULL, *copy;
	const char *value;

	if (realpath(text_of(mpi, "launcher"), bin)) {
		*strrchr(bin, '/') = '\0';
		snprintf(program, sizeof(program), "%s/ompi_info", bin);
		output = command_output((const char *const[]){program, "--parsable", "--level", "9",
							      "--param", "mca", "base", NULL},
					step_time_limit());
	}
	snprintf(label, sizeof(label), ":param:%s:value:", name);
	value = output ? strstr(output, label) : NULL;
	value = value ? value + strlen(label) : "";
	/* It quotes a value that has a colon. */
	value += *value == '"';
	copy = memcpy(allocate(strlen(value) + 1), value, strcspn(value, "\"\n"));
	free(output);
	return copy;
}
