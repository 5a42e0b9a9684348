# Generic ads in the collector, and condor_ping.
printf 'MyType = "Printer"\nName = "a"\nPages = 1\n\nMyType = "Printer"\nName = "b"\nPages = 2\n' >ads
printf 'MyType = "Query"\nTargetType = "Printer"\nName = "a"\nMyAddress = "<127.0.0.1:0>"\nRequirements = Name == "a"\n' >query
has_printers() { [[ $(condor_status -subsystem Printer -af Name | wc -l) == "$1" ]]; }
condor_advertise -multiple UPDATE_AD_GENERIC ads | sed 's/ to .*//'
await has_printers 2
show condor_status -subsystem Printer
show condor_status -any -constraint 'Pages > 1' -af MyType Name Pages
condor_advertise INVALIDATE_ADS_GENERIC query | sed 's/ to .*//'
await has_printers 1
show condor_status -subsystem Printer -af Name
show condor_advertise </dev/null
show condor_ping
show condor_ping -quiet WRITE ADMINISTRATOR
show condor_ping -type schedd -table WRITE 60023
show condor_ping BOGUS
