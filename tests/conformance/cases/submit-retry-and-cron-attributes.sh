# The attributes of growing memory requests, eviction transforms and cron schedules.
while read -r line; do
    printf '%s\n' "--- $line"
    printf "executable = /bin/true\nrequest_memory = 1GB\n$line\nqueue\n" >job.sub
    condor_submit -dry-run ads.txt job.sub >/dev/null 2>&1 || { echo refused; continue; }
    grep -E '^(\w*RequestMemory|Transform|Cron|Deferral|ScheddInt|SkipIf|NextJob|Stack|Manifest|RemoteIwd)' ads.txt | sort | cat -v
done <<'LINES'
retry_request_memory = 2GB
retry_request_memory = 2GB, 3000,RequestMemory*2
retry_request_memory = RequestMemory*2
retry_request_memory = 4GB,2GB
retry_request_memory_max = 8GB
retry_request_memory_increase = 1GB
retry_request_memory_increase = 1GB\nretry_request_memory_max = 8GB
request_memory = 1GB, 2GB
on_evict_checks = a b\ntransform_body_a @=end\nREQUIREMENTS true\nSET RequestCpus 2\n@end
cron_minute = 5\ncron_hour = */2\ncron_window = 30\ncron_prep_time = 10
skip_if_dataflow = true\nnext_job_start_delay = 5\nstack_size = 1000\nmanifest = true\nremote_initialdir = /tmp
LINES
