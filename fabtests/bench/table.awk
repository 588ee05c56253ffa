# SPDX-License-Identifier: BSD-2-Clause
#
# What the summaries share: Markdown tables, and verdicts. Variable: targets, the file for those.

# Takes the cells with "|" between them. The first row is the heading.
function add_row(text,    cells, column) {
	table_rows++
	table_columns = split(text, cells, "|")
	for (column = 1; column <= table_columns; column++) {
		table_cell[table_rows, column] = cells[column]
		if (width_of(cells[column]) > table_width[column])
			table_width[column] = width_of(cells[column])
	}
}

# Not every awk knows UTF-8.
function width_of(text) {
	gsub(/µ|×|≤|≥/, ".", text)
	return length(text)
}

function repeated(text, count,    result) {
	while (count-- > 0)
		result = result text
	return result
}

# Prints nothing for a heading alone.
function print_table(caption,    row, column, cell, line, rule) {
	if (table_rows > 1)
		print "\n" caption "\n"
	for (row = 1; table_rows > 1 && row <= table_rows; row++) {
		line = rule = "|"
		for (column = 1; column <= table_columns; column++) {
			cell = table_cell[row, column]
			line = line " " cell repeated(" ", table_width[column] - width_of(cell)) " |"
			rule = rule repeated("-", table_width[column] + 2) "|"
		}
		print line
		if (row == 1)
			print rule
	}
	table_rows = 0
	split("", table_width)
}

function whole(number,    text, grouped) {
	for (text = sprintf("%.0f", number); length(text) > 3; text = substr(text, 1, length(text) - 3))
		grouped = "," substr(text, length(text) - 2) grouped
	return text grouped
}

function size_text(bytes) {
	if (bytes % 2 ^ 20 == 0)
		return bytes / 2 ^ 20 " MiB"
	return bytes % 2 ^ 10 == 0 ? bytes / 2 ^ 10 " KiB" : whole(bytes) " B"
}

function times(ratio) {
	return sprintf("%.2f×", ratio)
}

# `met` is judged on figures that are not rounded; -1 means that there was nothing to judge.
function verdict(measure, figure, target, met) {
	printf "1,\"%s\",\"%s\",\"%s\",%s\n", measure, figure, target,
		(met < 0 ? "not measured" : met ? "met" : "missed") >>targets
}
