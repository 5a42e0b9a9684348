# The ads of container and interactive jobs, and the descriptions that are refused.
mkdir image
echo data >image/file
head -c 5000 /dev/zero >a.sif
echo '#!/bin/sh' >job.sh
show_ad() {
  echo "== $*"
  tr ';' '\n' <<<"$1;queue" >job.sub
  rm -f ad
  condor_submit "${@:2}" -dry-run ad job.sub 2>&1 </dev/null | grep -o 'ERROR: [cd'"'"'].*'
  grep -sE 'Container|Docker|^Want|Interactive|^(Orig)?(Cmd|Arg)|^(Requirements|DiskUsage|JobDescription|JobUniverse)=|^Transfer(Input|Exec)' ad |
    sed "s|$PWD/||; s/\"X86_64\"\|\"aarch64\"/ARCH/" | LC_ALL=C sort
}
show_ad 'container_image = image/;executable = job.sh;transfer_input_files = a.sif'
show_ad 'container_image = a.sif;executable = job.sh;container_target_dir = "/srv"'
show_ad 'container_image = a.sif;executable = job.sh;transfer_container = false'
show_ad 'container_image = /cvmfs/images/a:1;executable = a;transfer_executable = false'
show_ad 'container_image = docker://debian:13'
show_ad 'container_image = oras://example.org/a:1;executable = job.sh'
show_ad 'container_image = osdf:///example/a.sif;executable = job.sh'
show_ad 'universe = container;docker_image = debian'
show_ad 'universe = Docker;docker_image = debian;docker_network_type = private;container_service_names = web;web_container_port = 80'
show_ad 'universe = docker'
show_ad 'universe = container'
show_ad 'universe = docker;container_image = a.sif'
show_ad 'docker_image = debian;container_image = a.sif'
show_ad 'container_image = library://debian'
