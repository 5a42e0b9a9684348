# Commands that mean nothing here draw no warning, and some still set their attributes.
condor_submit -terse <<'END'
executable = /bin/true
hold = true
copy_to_spool = false
interactive_args = x
java_vm_args = -Xmx1g
transfer_container = false
container_target_dir = /srv
docker_network_type = host
docker_pull_policy = always
docker_override_entrypoint = true
queue
END
condor_q -af:lV TransferContainer ContainerTargetDir DockerNetworkType DockerPullPolicy DockerOverrideEntrypoint
