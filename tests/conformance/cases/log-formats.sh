# The text of the queue's own events, in each form of log.
cat >job.sub <<'SUB'
executable = /bin/true
requirements = false
log = $(name).log
queue 2
SUB
condor_submit -terse job.sub name=text 'submit_event_notes=a note' 'submit_event_user_notes=another'
condor_submit -terse job.sub name=xml log_xml=true
condor_submit -terse job.sub name=json -a +UserLogUseXML=2
condor_submit -terse job.sub name=information job_ad_information_attrs=Colour,Missing -a '+Colour="red"'
condor_submit -terse job.sub name=node dagman_log=nodes.log -a '+DAGManNodesMask="0,9"'
for cluster in 1 2 3 4 5; do
  condor_hold $cluster.0 >/dev/null
  await grep -qi held "$(condor_q $cluster.0 -af UserLog)"
done
condor_release 1.0
await grep -q released text.log
for job in {1..5}.0 {1..5}.1; do
  condor_rm $job >/dev/null
  await in_history $job
done
for log in text xml json information node nodes; do
  echo "== $log"
  condor_wait -wait 40 $log.log
  sed -E 's/(T[0-9:]{8})\.[0-9]+/\1/; s/&lt;127\.0\.0\.1:.*&gt;/ADDRESS/' $log.log
done
