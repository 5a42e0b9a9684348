# Submit requirements see the transformed job as TARGET, and protect nothing at submission.
# knob: SUBMIT_REQUIREMENT_NAMES=Soft Quiet Scoped Typed Changed Late
# knob: SUBMIT_REQUIREMENT_Soft=Soft =!= true
# knob: SUBMIT_REQUIREMENT_Soft_REASON=strcat("soft ", ProcId)
# knob: SUBMIT_REQUIREMENT_Soft_IS_WARNING=true
# knob: SUBMIT_REQUIREMENT_Quiet=Quiet =!= true
# knob: SUBMIT_REQUIREMENT_Quiet_IS_WARNING=true
# knob: SUBMIT_REQUIREMENT_Scoped=TARGET.Scoped =!= true && MY.Cmd =?= undefined && MY.Name =!= undefined
# knob: SUBMIT_REQUIREMENT_Scoped_REASON=5
# knob: SUBMIT_REQUIREMENT_Typed=Typed =?= undefined ? 1 : (Typed == 0 ? undefined : Typed)
# knob: SUBMIT_REQUIREMENT_Changed=Added == 1
# knob: SUBMIT_REQUIREMENT_Late=ProcId < 2
# knob: SUBMIT_REQUIREMENT_Late_REASON=strcat("job ", ProcId, " is one too many")
# knob: JOB_TRANSFORM_NAMES=Add
# knob: JOB_TRANSFORM_Add=SET Added 1
# knob: IMMUTABLE_JOB_ATTRS=Fixed Added
# knob: PROTECTED_JOB_ATTRS=Guarded
printf 'executable = /bin/true\nhold = true\nqueue $(n:1)\n' >job.sub
show condor_submit -terse job.sub -a '+Soft = true' n=2
show condor_submit -terse job.sub -a '+Soft = true' -a '+Quiet = true'
show condor_submit -terse job.sub -a '+Soft = true' -a '+Scoped = true'
show condor_submit -terse job.sub -a '+Typed = "text"'
show condor_submit -terse job.sub -a '+Typed = 0'
show condor_submit -terse job.sub n=4
show condor_submit -terse job.sub -a '+Fixed = 1' -a '+Added = 2'
show condor_submit -terse job.sub -a '+Guarded = 1'
condor_q -af:j Fixed Added Guarded
