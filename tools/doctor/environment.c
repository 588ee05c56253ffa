/* SPDX-License-Identifier: BSD-2-Clause */
/* A report's text is printable ASCII, but the values here keep every byte. */
#include "environment.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mpi_settings.h"
#include "node/node.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* The variables that each rank needs, by the start of their names. */
static const char *const forwarded[] = {"FI_PROVIDER", "FI_KEEL_", "FI_LOG_"};

/* Each of these would overrule FI_PROVIDER. */
static const char *const provider_choices[] = {"I_MPI_OFI_PROVIDER", "MPIR_CVAR_OFI_USE_PROVIDER",
					       "OMPI_MCA_mtl_ofi_provider_include"};

static void export(const char *name, const char *value)
{
	printf("export %s=%s\n", name, quoted(value));
	setenv(name, value, true);
}

/* Adds the item to a list unless that has it. Both lists are on the heap. */
static char *with_item(char *list, char separator, const char *item, size_t length)
{
	size_t used = strlen(list);
	char *longer;

	for (const char *rest = list, *end; *rest; rest = end + !!*end) {
		end = strchrnul(rest, separator);
		if ((size_t)(end - rest) == length && !strncmp(rest, item, length))
			return list;
	}
	longer = memcpy(allocate(used + length + 2), list, used);
	if (used)
		longer[used++] = separator;
	memcpy(longer + used, item, length);
	free(list);
	return longer;
}

static char *with_items(char *list, char separator, const char *items)
{
	for (const char *end; items && *items; items = end + !!*end) {
		end = strchrnul(items, separator);
		if (end > items)
			list = with_item(list, separator, items, end - items);
	}
	return list;
}

/* A leading @ tells libfabric to prefer providers in the order of the directories. */
static const char *directories_of(const char *search_path)
{
	return search_path ? search_path + (*search_path == '@') : "";
}

/* Absolute, since ranks may start elsewhere. False if libfabric has found keel by itself. */
static bool find_directory(char directory[PATH_MAX])
{
	char path[PATH_MAX];

	for (const char *rest = directories_of(getenv("FI_PROVIDER_PATH")), *end; *rest;
	     rest = end + !!*end) {
		end = strchrnul(rest, ':');
		snprintf(path, sizeof(path), "%.*s/" PROVIDER_FILE, (int)(end - rest), rest);
		if (end == rest || access(path, R_OK))
			continue;
		*strrchr(path, '/') = '\0';
		/* A link is kept: on other nodes it may lead elsewhere. */
		if (*path == '/')
			return memcpy(directory, path, sizeof(path));
		return realpath(path, directory);
	}
	return false;
}

/* Intel MPI needs keel's directory first. */
static void export_search_path(const char *reported, const char *users)
{
	char directory[PATH_MAX], *list, *value;

	list = with_items(allocate(1), ':', find_directory(directory) ? directory : reported);
	list = with_items(list, ':', directories_of(users));
	value = allocate(strlen(list) + 2);
	sprintf(value, "%s%s", *users == '@' ? "@" : "", list);
	export("FI_PROVIDER_PATH", value);
	free(value);
	free(list);
}

static void export_mca_parameters(json_t *arguments)
{
	char name[TEXT_SIZE];

	EACH(argument, arguments) {
		if (strcmp(json_string_value(argument), "--mca") != 0)
			continue;
		snprintf(name, sizeof(name), "OMPI_MCA_%s",
			 json_string_value(json_array_get(arguments, argument_index + 1)));
		export(name, json_string_value(json_array_get(arguments, argument_index + 2)));
	}
}

/* Open MPI 5 takes patterns, which also cover the variables that are set later. */
static void forward_by_pattern(void)
{
	static const char name[] = "PMIX_MCA_pmdl_ompi_include_envars";
	char *list = with_items(allocate(1), ',', getenv(name) ? getenv(name) : "OMPI_*,OPAL_*");
	char pattern[TEXT_SIZE];

	for (size_t i = 0; i < count_of(forwarded); i++) {
		snprintf(pattern, sizeof(pattern), "%s*", forwarded[i]);
		list = with_items(list, ',', pattern);
	}
	export(name, list);
	free(list);
}

/*
 * Open MPI 4 refuses -x beside mca_base_env_list, but not beside the list that it keeps for --tune
 * files. It also refuses the two lists together, so the first is extended if it is in use.
 */
static void forward_by_name(const json_t *mpi)
{
	char *public = open_mpi_parameter(mpi, "mca_base_env_list");
	char *delimiter = *public ? open_mpi_parameter(mpi, "mca_base_env_list_delimiter") : NULL;
	const char *name =
		*public ? "OMPI_MCA_mca_base_env_list" : "OMPI_MCA_mca_base_env_list_internal";
	const char *separator = delimiter && *delimiter ? delimiter : ";";
	char *list = with_items(allocate(1), *separator, getenv(name) ? getenv(name) : public);

	for (char **entry = environ; *entry; entry++) {
		size_t length = strspn(*entry, NAME_CHARACTERS);

		for (size_t i = 0; i < count_of(forwarded) && (*entry)[length] == '='; i++)
			if (!strncmp(*entry, forwarded[i], strlen(forwarded[i])))
				list = with_item(list, *separator, *entry, length);
	}
	export(name, list);
	free(list);
	free(delimiter);
	free(public);
}

static void export_all(json_t *mpi, const char *users_path)
{
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(mpi, "environment"), name, value) {
		if (!strcmp(name, "FI_PROVIDER_PATH"))
			export_search_path(json_string_value(value), users_path);
		else
			export(name, json_string_value(value));
	}
	for (size_t i = 0; i < count_of(provider_choices); i++)
		if (getenv(provider_choices[i]))
			export(provider_choices[i], "keel");
	/* The other launchers pass the whole environment on. */
	if (strcmp(text_of(mpi, "name"), "Open MPI") != 0)
		return;
	export_mca_parameters(array_of(mpi, "arguments"));
	if (strtol(text_of(mpi, "version"), NULL, 10) >= 5)
		forward_by_pattern();
	else
		forward_by_name(mpi);
}

enum exit_status environment_print(void)
{
	char *users_path = with_items(allocate(1), ':', getenv("FI_PROVIDER_PATH"));
	json_t *report = report_create("mpi");
	bool works = true;

	setenv("FI_PROVIDER", "keel", true);
	node_find_provider(report);
	mpi_check(report, report);
	EACH(finding, array_of(report, "findings")) {
		bool of_mpi = !strcmp(text_of(finding, "check"), "mpi");

		/* That libfabric lacks keel's directory is what the variables mend. */
		if (verdict_of(finding) < (of_mpi ? VERDICT_NOTE : VERDICT_FAILURE))
			continue;
		say("%s; %s", text_of(finding, "summary"), text_of(finding, "cure"));
		works &= verdict_of(finding) == VERDICT_NOTE;
	}
	if (works)
		export_all(json_object_get(report, "mpi"), users_path);
	else
		puts("false");
	json_decref(report);
	free(users_path);
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the variables: %s", strerror(errno));
	return works ? EXIT_HEALTHY : EXIT_FAILURES;
}
