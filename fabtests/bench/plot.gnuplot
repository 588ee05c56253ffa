# SPDX-License-Identifier: BSD-2-Clause
#
# Draws one measure against size, and below it keel's ratio to each peer. compare-timing passes
# everything in the environment, so that no path or name is read as a command.
setting(name) = system('printenv ' . name)
summary = setting('summary')
measure = setting('measure')
stacks = setting('stacks')
labels = sprintf('"%s" "%s, %s" "%s"', setting('keel'), word(stacks, 2), setting('fabric'), \
	setting('ucx'))
colours = '#0072b2 #d55e00 #009e73'
cell(series, field) = strcol(2) eq measure && strcol(4) eq series ? column(field) : NaN
ratio(peer, field) = cell('keel/' . word(stacks, peer), field)

set encoding utf8
set terminal svg size 760,560 font 'sans-serif,12' noenhanced background 'white'
set datafile separator ','
set datafile missing NaN
set grid linetype 1 linecolor '#e0e0e0'
set logscale x 2
set autoscale xfix
set offsets graph 0.01, graph 0.01, 0, 0
set lmargin 10
set rmargin 4
set key top left reverse Left
set multiplot

set origin 0,0.38
set size 1,0.62
set title setting('place')
set logscale y
set ylabel setting('axis')
set xtics 1,16 format ''
plot for [n = 1:3] summary using 3:(cell(word(stacks, n), 5) / 1000) title word(labels, n) \
	with linespoints pointtype 7 pointsize 0.4 linewidth 1.5 linecolor rgb word(colours, n)

set origin 0,0
set size 1,0.4
unset title
unset key
set logscale y 2
set yrange [0.11:9]
set ytics ('1/8' 0.125, '1/4' 0.25, '1/2' 0.5, '1' 1, '2' 2, '4' 4, '8' 8)
set ylabel 'keel / peer, with range'
set xlabel 'Message size'
set xtics ('1 B' 1, '16 B' 16, '256 B' 256, '4 KiB' 2**12, '64 KiB' 2**16, '1 MiB' 2**20, \
	'16 MiB' 2**24)
set arrow from graph 0, first 1 to graph 1, first 1 nohead linecolor rgb word(colours, 1)
plot for [n = 2:3] summary using 3:(ratio(n, 6)):(ratio(n, 7)) \
		with filledcurves fillstyle transparent solid 0.15 noborder linecolor rgb word(colours, n), \
	for [n = 2:3] summary using 3:(ratio(n, 5)) with lines linewidth 1.5 linecolor rgb word(colours, n)
unset multiplot
