# What -format makes of each conversion and each type of value, and -print-format files.
printf 'executable = /bin/true\nhold = true\n+Word = "w$(Process)"\n+Half = ProcId / 2.0\n+Items = {1, "x"}\n+Flag = true\nqueue 2\n' |
  condor_submit -terse
for format in '%d' '%5d' '%-5d' '%x' '%.2f' '%s' '%8s' '%-8.1s' '%v' '%V' '%r' 'text' '%d%%'; do
  for value in ProcId Word Half Items Flag Missing 'ProcId + 255' 'toUpper(Word)'; do
    words+=(-format "$format" "$value" -format '|' ProcId)
  done
  printf '%-7s' "$format"
  condor_q 1.1 "${words[@]}" -format '\n' ProcId
  words=()
done
show condor_q -format '%T' '90061 + ProcId' -format '\t%c\n' '65 + ProcId'
show condor_q -format '%s:' Word -af ProcId - 1.1
show condor_q 1.0 -long -attributes word,PROCID,Missing
show condor_q -long:new -attributes Word,Items
show condor_q -long:jsonl -attributes Word,Items
show condor_q 1.0 -long -af Word
show condor_q 9 -xml
cat >table <<'END'
# A comment
SELECT NOTITLE
  ClusterId AS " ID" NOSUFFIX WIDTH 4
  ProcId AS " " NOPREFIX PRINTF ".%-3d"
  JobStatus AS ST PRINTAS JOB_STATUS
  Half * 3 AS THREE PRINTF %.2f
  Missing AS GONE WIDTH 6 PRINTF %d OR ??
  Word AS WORD WIDTH -6
WHERE ProcId >= 0
GROUP BY 1 - ProcId
SUMMARY STANDARD
END
show condor_q -print-format table
