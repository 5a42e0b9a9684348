# A transform finds values in maps, by plain key and by pattern.
# knob: JOB_TRANSFORM_NAMES=A B C D
# knob: JOB_TRANSFORM_A=EVALSET Grp userMap("G", Proj, Want, "none")
# knob: JOB_TRANSFORM_B=EVALSET All userMap("G", Proj)
# knob: JOB_TRANSFORM_C=EVALSET Pat userMap("P", Proj)
# knob: JOB_TRANSFORM_D=EVALSET Other userMap("Nothing", Proj, Want)
# knob: SCHEDD_CLASSAD_USER_MAP_NAMES=G P
# knob: CLASSAD_USER_MAPDATA_G=* atlas physics,maths
# knob: CLASSAD_USER_MAPDATA_P=* /^a(.*)s$/i "in \1"
cat >job.sub <<'EOF'
executable = /bin/true
hold = true
MY.Proj = "$(project)"
MY.Want = "$(want)"
queue project, want from (
  atlas MATHS
  atlas art
  Atlas maths
  cms maths
)
EOF
condor_submit -terse job.sub
condor_q -af:, Grp All Pat Other
