/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether libfabric loads keel, from where, and if not, why. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node/steps.h"
#include "support/endpoint.h"

/* The provider's table of operations lies in its file. */
static bool locate_provider(char path[PATH_MAX])
{
	struct fid_fabric *fabric;
	struct fi_info *info;
	Dl_info library;

	/* They are not on trial here. */
	clear_settings();
	setenv("FI_PROVIDER", "keel", true);
	return !fabric_open(&info, &fabric) && dladdr(fabric->ops, &library) &&
	       realpath(library.dli_fname, path);
}

/* libfabric passes over a library that does not load, and says nothing. */
static const char *loader_error(const char *directories)
{
	char path[PATH_MAX];

	for (size_t length; *directories; directories += length + !!directories[length]) {
		length = strcspn(directories, ":");
		snprintf(path, sizeof(path), "%.*s/" PROVIDER_FILE, (int)length, directories);
		if (!access(path, F_OK) && !dlopen(path, RTLD_NOW))
			return dlerror();
	}
	return NULL;
}

static void check_provider_filter(json_t *report)
{
	const char *filter = getenv("FI_PROVIDER");

	if (filter && *filter && (*filter == '^') == !!strcasestr(filter, "keel"))
		find(report, "libfabric", VERDICT_FAILURE, "export FI_PROVIDER=keel",
		     "FI_PROVIDER=%s rules keel out", filter);
}

/* Records nothing if it is worth trying again with the directory that keel was installed in. */
void check_libfabric(json_t *report, const char *directory)
{
	const char *searched = getenv("FI_PROVIDER_PATH"), *error = NULL;
	char path[PATH_MAX], version[32], where[TEXT_SIZE] = "with FI_PROVIDER_PATH unset";
	bool found;

	snprintf(version, sizeof(version), "%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	if (searched)
		snprintf(where, sizeof(where), "with FI_PROVIDER_PATH=%s", searched);
	if (directory)
		setenv("FI_PROVIDER_PATH", directory, true);
	else
		check_provider_filter(report);
	found = locate_provider(path);
	if (!found && (directory || searched))
		error = loader_error(directory ? directory : searched);
	if (!found && !error && !directory)
		return;
	json_object_set_new(report, "libfabric",
			    json_pack("{ss so}", "version", version, "provider",
				      found ? text("%s", path) : json_null()));
	if (found && !directory)
		find(report, "libfabric", VERDICT_OK, NULL, "libfabric %s loads %s", version, path);
	else if (found)
		find(report, "libfabric", VERDICT_WARNING,
		     "export FI_PROVIDER_PATH=" PROVIDER_DIRECTORY " for jobs, as was done for the "
		     "other checks",
		     "libfabric %s does not find keel %s", version, where);
	else if (error)
		find(report, "libfabric", VERDICT_FAILURE,
		     "install the missing library, correct LD_LIBRARY_PATH, or build keel again",
		     "libfabric %s cannot load keel: %s", version, error);
	else
		find(report, "libfabric", VERDICT_FAILURE,
		     "install keel on this node, or export FI_PROVIDER_PATH with the directory "
		     "of " PROVIDER_FILE,
		     "libfabric %s does not find keel %s, nor in %s", version, where, directory);
}
