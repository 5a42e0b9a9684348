# The running daemon answers from the configuration that it loaded, as the subsystem that is asked.
# only: own
# knob: ZOO_SUM=$(ZOO_PART) + 2
# knob: ZOO_PART=1
# knob: SCHEDD.ZOO_ROLE=queue
# knob: STARTD.ZOO_ROLE=slots
echo 'ZOO_LATER = unread' >>"$CONDOR_CONFIG"
show condor_config_val -schedd ZOO_SUM ZOO_ROLE ZOO_LATER
show condor_config_val -startd ZOO_ROLE
show condor_config_val -schedd -raw ZOO_SUM
show condor_config_val -schedd -evaluate ZOO_SUM
condor_config_val -schedd -dump ZOO_S | grep ZOO_
