# Transforms in the form of a ClassAd copy, delete, set and then evaluate, whatever their order.
# knob: JOB_TRANSFORM_NAMES=First Never Last
# knob: JOB_TRANSFORM_First=[ eval_set_B = A * 2; set_A = 1 + 2; set_Cmd = "/bin/false"; copy_Cmd = "Was"; delete_Gone = true; Requirements = JobUniverse == 5 ]
# knob: JOB_TRANSFORM_Never=[ Requirements = false; set_Never = 1; ]
# knob: JOB_TRANSFORM_Last=[ Name = "last"; eval_set_Group = strcat("g.", Owner); set_Cores = "all $(NUM_CPUS)"; ]
printf 'executable = /bin/true\nhold = true\n+Gone = 1\nqueue\n' | condor_submit -terse
condor_q -af:lrn A B Cmd Was Gone Never Group Cores
