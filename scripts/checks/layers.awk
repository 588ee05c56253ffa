# SPDX-License-Identifier: BSD-2-Clause
#
# The rules of scripts/checks/layers. It reads C sources, whose first folder is their layer.
#
#   subject   what the summary calls the tree
#   layers    from the lowest to the highest
#   acyclic   the layers whose .c files must have no cycle of calls
#   neutral   the layers that must name no transport or driver
#   public    identifiers that those layers may use all the same
#   symbols   a file of lines "FILE SYMBOL TYPE", with nm's types

function fault(place, text) {
	print place ": " text
	faults++
}

function layer_of(path) {
	return substr(path, 1, index(path, "/") - 1)
}

function is_among(word, list) {
	return index(" " list " ", " " word " ")
}

function is_above(path, other) {
	return (layer_of(path) in height) && (layer_of(other) in height) &&
	       height[layer_of(path)] > height[layer_of(other)]
}

# The short names count only as whole words: "src" and "source" name no transport.
function names_transport(name) {
	name = tolower(name)
	return name ~ /mlx[45]|verbs/ || ("_" name "_") ~ /[^a-z](shm|rc|ibv)[^a-z]/
}

function exists(path,    line, found) {
	found = (getline line <path) >= 0
	close(path)
	return found
}

function read_symbols() {
	while ((getline <symbols) > 0) {
		if ($3 ~ /^[Uvw]$/) {
			user[++uses] = $1
			used[uses] = $2
		} else {
			home[$2] = $1
			is_function[$2] = $3 ~ /^[TWi]$/
		}
	}
}

# Returns the line without comments and literals. in_comment carries over to the next line.
function code_of(line,    code) {
	for (;;) {
		if (in_comment) {
			if (!match(line, /\*\//))
				return code
			line = substr(line, RSTART + RLENGTH)
			in_comment = 0
		}
		if (!match(line, /\/\*|\/\/.*|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/))
			return code line
		in_comment = substr(line, RSTART, 2) == "/*"
		code = code substr(line, 1, RSTART - 1) " "
		line = substr(line, RSTART + RLENGTH)
	}
}

function check_include(header, is_quoted,    place) {
	place = FILENAME ":" FNR
	if (header ~ /\.\./) {
		fault(place, "includes " header " by a relative path")
	} else if (layer_of(header) in height) {
		includes++
		if (is_above(header, FILENAME))
			fault(place, "includes " header ", from a higher layer")
	} else if (is_quoted && header != "config.h" && (header ~ /\// || !exists(header))) {
		fault(place, "includes " header ", which names no layer")
	}
	if (is_neutral && names_transport(header))
		fault(place, "includes " header ", which names a transport or driver")
}

# A fault is given once for each file and name.
function fault_once(file, name, place, text) {
	if (!((file, name) in reported))
		fault(place, text)
	reported[file, name] = 1
}

function check_use(file, symbol, place) {
	if ((symbol in home) && is_above(home[symbol], file))
		fault_once(file, symbol, place, "uses " symbol " of " home[symbol] ", from a higher layer")
}

# nm charges an inline function's calls to the file that expands it, which may be in a higher layer.
# So the identifiers of each source are also looked up among the symbols.
function check_identifiers(code,    name, before) {
	while (match(code, /[A-Za-z0-9_]+/)) {
		before = name substr(code, 1, RSTART - 1)
		name = substr(code, RSTART, RLENGTH)
		code = substr(code, RSTART + RLENGTH)
		if (before !~ /(^(struct|union|enum)|\.|->)[ \t]*$/)
			check_use(FILENAME, name, FILENAME ":" FNR)
		if (is_neutral && names_transport(name) && !is_among(name, public))
			fault_once(FILENAME, name, FILENAME ":" FNR, name " names a transport or driver")
	}
}

function add_call(from, to, symbol) {
	if (!(from in callees))
		callers[++caller_count] = from
	if (!((from, to) in calls))
		callees[from] = callees[from] " " to
	calls[from, to] = calls[from, to] " " symbol
}

# Reports a shortest cycle through the file, if there is one, by a breadth-first search.
function check_cycle(start,    queue, head, tail, caller, next_files, count, i, file, text) {
	queue[tail = 1] = start
	for (head = 1; head <= tail && !(start in caller); head++) {
		count = split(callees[queue[head]], next_files)
		for (i = 1; i <= count; i++) {
			if (!(next_files[i] in caller)) {
				caller[next_files[i]] = queue[head]
				queue[++tail] = next_files[i]
			}
		}
	}
	if (!(start in caller))
		return
	file = start
	do {
		text = "\n\t" caller[file] " calls " file ":" calls[caller[file], file] text
		file = caller[file]
		in_reported_cycle[file] = 1
	} while (file != start)
	fault(start, "is in a cycle of calls" text)
}

function check_objects(    i, symbol, layer) {
	for (i = 1; i <= uses; i++) {
		symbol = used[i]
		if (!(symbol in home))
			continue
		references++
		check_use(user[i], symbol, user[i])
		layer = layer_of(user[i])
		if (is_function[symbol] && layer == layer_of(home[symbol]) && is_among(layer, acyclic))
			add_call(user[i], home[symbol], symbol)
	}
	for (i = 1; i <= caller_count; i++)
		if (!(callers[i] in in_reported_cycle))
			check_cycle(callers[i])
	if (!references)
		fault(subject, "no object uses another's symbol, so nothing was judged")
}

BEGIN {
	for (level = split(layers, layer_names); level; level--)
		height[layer_names[level]] = level
	if (symbols)
		read_symbols()
}

FNR == 1 {
	in_comment = 0
	is_neutral = layer_of(FILENAME) && is_among(layer_of(FILENAME), neutral)
	if (!(layer_of(FILENAME) in height))
		fault(FILENAME, "is in no layer")
}

!(layer_of(FILENAME) in height) {
	next
}

!in_comment && /^[ \t]*#[ \t]*include[ \t]*["<]/ {
	match($0, /["<][^">]*/)
	check_include(substr($0, RSTART + 1, RLENGTH - 1), substr($0, RSTART, 1) == "\"")
	code_of($0)
	next
}

{
	check_identifiers(code_of($0))
}

END {
	if (symbols)
		check_objects()
	if (!includes)
		fault(subject, "no file includes a layer's header, so nothing was judged")
	if (faults)
		print subject " breaks its layers. Faults: " faults "."
	else
		print subject " keeps its layers in " includes " includes" \
			(symbols ? " and " references " uses of symbols." : ".")
	exit faults > 0
}
