# Conditions, includes, templates and local files, and how each faulty statement is reported.
export CONDOR_CONFIG=$PWD/my.conf
mkdir conf.d
echo 'ORDER = $(ORDER) folder' >conf.d/a
echo 'ORDER = $(ORDER) backup' >conf.d/b~
echo 'ORDER = $(ORDER) script' >conf.d/c.sh
echo 'ORDER = $(ORDER) file' >local.conf
cat >my.conf <<EOF
LOCAL_CONFIG_DIR = $PWD/conf.d
LOCAL_CONFIG_FILE = $PWD/local.conf
EOF
cat >>my.conf <<'EOF'
ORDER = root
include ifexist : absent.conf
include command : echo PIPED = yes
if version >= 99.0
  BRANCH = future
elif ! defined PIPED
  BRANCH = unpiped
elif $(PIPED)
  BRANCH = piped
endif
use ROLE : Submit, Execute
use FEATURE : GPUs
OLD : style
TOOL.ORDER = $(ORDER) tool
BLOCK @=end
  one
  # dropped
  two $(PIPED)
@end
warning : mind the $(BRANCH)
EOF
show condor_config_val -verbose BRANCH PIPED OLD BLOCK ORDER UNSET
show condor_config_val -subsystem SCHEDD ORDER DAEMON_LIST
show condor_config_val -dump -verbose '^BLOCK'  | grep -v 'from machine'
show condor_config_val -config
show condor_config_val use ROLE:Submit use ROLE:Nonesuch
for fault in 'error : not here' 'A-B = 1' 'endif' 'if maybe' 'if version >= 9'; do
  printf 'A = 1\n%s\n' "$fault" >my.conf
  show condor_config_val A
done
