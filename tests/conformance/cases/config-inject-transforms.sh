# The statements of a transform: macros, conditionals, and what each does with a missing attribute.
# only: own
cat >>"$CONDOR_CONFIG" <<'END'
SITE = north
JOB_TRANSFORM_NAMES = First, Missing Second
JOB_TRANSFORM_First @=end
  NAME The first
  UNIVERSE scheduler
  tag = $(SITE)-$(MY.Kind)
  tag = $(tag)!
  SET Tag "$(tag)"
  set Equals = 1 + ProcId
  EVALMACRO twice Size * 2
  SET Twice $(twice)
  SET Padded "$INT(twice,%03d)"
  SET Wrapped ($(MY.Formula)) && true
  DEFAULT Blank 7
  EVALSET Nothing NoSuch + 1
  EVALSET Listed split("a b")
  EVALSET Who strcat(Owner == "" ? "nobody" : "somebody", ClusterId)
  COPY NoSuch Kept
  SET Empty $(MY.NoSuch)
  RENAME Old New
  if defined MY.Kind
    SET HasKind true
  endif
  EVALMACRO big $(twice) > 20
  if $(big)
    SET Class "large"
  elif ! defined MY.NoSuch
    SET Class "small"
  else
    SET Class "none"
  endif
@end
JOB_TRANSFORM_Second @=end
  SET Later "$(tag)"
  REQUIREMENTS Class == "large"
@end
END
condor_reconfig >/dev/null
applied() { condor_config_val -schedd JOB_TRANSFORM_NAMES | grep Second; }
await applied
cat >job.sub <<'END'
executable = /bin/true
hold = true
+Kind = "k$(Process)"
+Size = $(size)
+Formula = a || b
+Blank = undefined
+Kept = 1
+Old = 2
queue size in 5 50
END
condor_submit -terse job.sub
condor_q -af:jlrn Tag Equals Twice Padded Wrapped Blank Nothing Listed Who Kept Empty New HasKind Class Later
