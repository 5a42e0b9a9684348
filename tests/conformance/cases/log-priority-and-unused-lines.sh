# condor_prio logs each change, and a line whose only use -append has replaced is unused.
cat > a.sub <<'F'
executable = /bin/true
x = 1
y = 2
z = $(y)
arguments = $(x) $(z)
w = 5
+Foo = $(w)
hold = true
log = job.log
queue
F
show condor_submit a.sub -append 'arguments = 3'
show condor_submit a.sub -append '+Foo = 3' -append 'typo=3' other=4
show condor_prio -p 5 1.0
show condor_prio +2 1 2.0
grep -A1 ^033 job.log | cut -d' ' -f1,2,5-
