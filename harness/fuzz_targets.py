"""The targets of benchmarks/fuzz.py. For any input, they may raise only pyschedd's own exceptions."""

import os
import re
import tempfile
from contextlib import suppress
from itertools import islice

from pyschedd.classad import formats, job_arguments
from pyschedd.classad.budget import EvaluationBudget
from pyschedd.classad.cells import cell_from_value, cell_to_text
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.functions import regexp, registry
from pyschedd.common.errors import PyscheddError
from pyschedd.dag.parser import read_dag
from pyschedd.eventlog.reader import LogReader
from pyschedd.maintenance import condor_files
from pyschedd.settings.loader import from_text
from pyschedd.submit.api import parse_submission
from pyschedd_protocol import native
from pyschedd_protocol.cedar import packets, serialization, tokens

JOB = {"a": 1, "s": "x,y z", "r": 2.5, "l": b'{1,"a",[b = 2]}', "e": b"a + r", "n": -(2**63)}
# A configuration or submit file may name commands to run and files to read. Random ones must not.
EXTERNAL_ACCESS_PATTERN = re.compile(
    r"include|\||matching|from|local_|config|\*|/|transfer|stdin|input", re.IGNORECASE
)
SETTINGS = from_text("", "TOOL")


def fuzz_expression(data):
    parsed = compile_text(os.fsdecode(data))
    assert parsed.text is not None
    try:
        reparsed_cell = compile_cell(parsed.cell).cell
    except PyscheddError as error:
        raise AssertionError("what was stored cannot be read back") from error
    assert reparsed_cell == parsed.cell or b"-0" in parsed.cell  # --0 is stored as -0, which reads as 0.
    with EvaluationBudget(1):
        cell = cell_from_value(parsed.evaluate(JOB, {"memory": 8}, now=1e9))
        parsed.evaluate_rows(JOB, ["a"], [[row] for row in (*JOB.values(), None, True)], now=1e9)
    cell_to_text(cell)


def fuzz_pattern(data):
    source, _, text = os.fsdecode(data).partition("\t")
    with EvaluationBudget(1):
        regexp.match_regexp(source, text, "x" * (len(text) % 2))
        regexp.FUNCTIONS["replaceall"](source, text, r"<\0\1>")


def fuzz_ads(data):
    parsed_ads = formats.read_ads(os.fsdecode(data))
    for ad_format in ("long", "new", "json", "xml"):
        formats.write_ads(parsed_ads, ad_format)


def fuzz_configuration(data):
    if not EXTERNAL_ACCESS_PATTERN.search(text := os.fsdecode(data)):
        settings = from_text(text)
        for name in "ABC":
            settings.get_text(name)


def fuzz_submit_file(data):
    if not EXTERNAL_ACCESS_PATTERN.search(text := os.fsdecode(data)):
        submission = parse_submission(
            f"executable = /bin/true\n{text}", settings=SETTINGS, environ={}, directory="/dev/null"
        )
        for cluster in submission.build_clusters()[:3]:
            list(islice(cluster.iter_batches(1), 2 * (cluster.size < 100)))


def fuzz_dag_file(data):
    if not re.search(rb"(?i)include|splice", data):
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            read_dag([file.name])


def fuzz_quoting(data):
    text = os.fsdecode(data)
    with suppress(PyscheddError):
        job_arguments.parse_environment_entries(job_arguments.split_v1_environment(text))
    words = job_arguments.split_v2_arguments(
        job_arguments.remove_double_quotes(text) if text[:1] == '"' else text
    )
    assert job_arguments.split_v2_arguments(job_arguments.format_arguments(words)) == words


def fuzz_event_log(data):
    reader = LogReader("log")
    for event in (*reader.feed(data[:50]), *reader.feed(data[50:])):
        event.fields(), event.get_timestamp(1e9)


def fuzz_queue_log(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        with suppress(PyscheddError):
            list(condor_files.read_history(file.name))
        condor_files.replay_queue_log(file.name)


def fuzz_native_codec(data):
    decoder = native.Decoder()
    decoder.feed(len(data).to_bytes(4) + data + data)
    while (message := decoder.read_message()) is not None:
        native.encode(message)


def fuzz_cedar_codec(data):
    for is_counted in (False, True):
        message = serialization.Message(data[4:], is_counted)
        readers = [
            message.read_integer,
            message.read_string,
            message.read_real,
            message.read_ad_lines,
            message.read_byte,
        ]
        readers += [
            lambda message=message: tokens.read_name(message),
            lambda message=message: tokens.read_blob(message),
        ]
        with suppress(native.ProtocolError):
            for choice in data[:4]:
                readers[choice % len(readers)]()
    codec = packets.PacketCodec(1000)
    if len(data) % 2:
        codec.enable_encryption(bytes(32))
    codec.feed(data)
    while codec.read_message():
        pass


def fuzz_token(data):
    tokens.Token.parse(os.fsdecode(data)).serialize()


def run_target(name, data):
    with suppress(PyscheddError, native.ProtocolError):
        globals()[f"fuzz_{name}"](data)


FUNCTION_NAMES = " ".join(registry.FAMILIES.values()).replace("userhome", "").split()
SEEDS = {
    "expression": [
        b'a < 2 && TARGET.Memory =?= 8 ? l[2].b : -r % 3 >>> n ?: "x\\"" is [e = a; f = {e}].f',
        *(f"{name}({text})".encode() for name in FUNCTION_NAMES for text in ("n", "s, a", '"%Y", s, l')),
    ],
    "pattern": [rb"(?i)(?<x>a+|[[:digit:]]{2,3})\k<x>\Q.\E(?=b)(?1)\x{41}\p{L}" + b"\taa.b"],
    "ads": [
        b'A = 1\nB = "x"\n\nC = {1, [d = 2.0]}\n',
        b"{[a = 1; 'b c' = \"\\101\"], [b = a]}",
        b'[{"a": [1, 2.5e3, null], "b": "/Expr(a + 1)/", "c": {"d": true}}]',
        b'<classads><c><a n="a"><l><i>1</i><r>2</r><s>x</s><b v="t"/>'
        b"<e>a</e><rt>1</rt></l></a></c></classads>",
    ],
    "configuration": [
        b"A = $(B:1) $INT(C,%d) $REAL(C,%g) $Fnx(B) $SUBSTR(B,1,-1) $CHOICE(0,a,b) "
        b"$ENV(X:y) $EVAL(1+2)\nC = 2\n",
        b"if version >= 8.1\nA @=x\n$(A)\n@x\nelif defined B\nelse\n"
        b"B += $RANDOM_INTEGER(1,5,2) \\\n $STRING(C)\nendif\n",
        b"use ROLE : Personal\nuse FEATURE : PartitionableSlot(1, 50%)\nwarning : $(A)\n",
    ],
    "submit_file": [
        b'arguments = "a \'b c\' $(x)"\nenvironment = "A=1"\nrequest_memory = 2GB\n'
        b"+B = $(Step)\nqueue 2 x,y in [:2] (a b, c)",
        b"max_retries = 2\nretry_until = 3\nkill_sig = 9\npriority = -1\n"
        b"universe = local\nmax_idle = 1\nqueue",
        b"request_disk = 1.5 K\nrequest_gpus = 1\nconcurrency_limits = a:2\n"
        b"deferral_time = 5\nrank = 1\nqueue 1+1",
    ],
    "dag_file": [
        b'JOB a x NOOP\nJOB b {\nqueue\n}\nFINAL f x\nPARENT a CHILD b\nVARS a APPEND v="1" \\\n+W="\\""\n',
        b"JOB a x\nRETRY ALL_NODES 2 UNLESS-EXIT 3\nSCRIPT DEFER 1 2 DEBUG o ALL PRE a p\nPRE_SKIP a 1\n",
        b"SUBDAG EXTERNAL a x\nABORT-DAG-ON a 1 RETURN 2\nPRIORITY a -1\nCATEGORY a c\nMAXJOBS c 1\nDONE a\n",
        b"SUBMIT-DESCRIPTION s {\n}\nENV SET a=1\nSET_JOB_ATTR a = 1\nNODE_STATUS_FILE s 1\nDOT d UPDATE\n",
    ],
    "quoting": [b'"a \'b \'\' c\' ""d"""', b"A=1;B=2"],
    "event_log": [
        b"005 (001.000.000) 2027-01-04 22:53:15 Job terminated.\n\t(1) Normal termination (return value 0)\n"
        b"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage\n\t0  -  Run Bytes Sent By Job\n"
        b"\tPartitionable Resources :    Usage  Request Allocated\n\t   Cpus : 0 1 1\n...\n",
        b"012 (001.000.000) 01/04 22:53:15 Job was held.\n\twhy\n\tCode 1 Subcode 0\n...\n",
        b'{\n "EventTypeNumber": 0,\n "Cluster": 1,\n "Proc": 0,\n "Subproc": 0\n}\n',
        b'<c>\n<a n="EventTypeNumber"><i>1</i></a><a n="Cluster"><i>1</i></a><a n="Proc"><i>0</i></a>\n'
        b'<a n="Subproc"><i>0</i></a><a n="EventTime"><s>2027-01-04T22:53:15</s></a>\n</c>\n',
    ],
    "queue_log": [
        b'101 0.0 Job Machine\n105 \n101 1.0 J M\n103 1.0 A "x"\n104 1.0 A\n102 1.0\n106 \n',
        b"A = 1\n*** x\n",
    ],
    "native_codec": [native.encode({"op": "query", "jobs": {"ids": ["1"], "x": [1.5, None, b"a"]}})[4:]],
    "cedar_codec": [
        b"\0\1\2\3" + serialization.LENGTH_PREFIXED_ENCODING.encode_values(1, "a", 1.5, ["A = 1"]),
        packets.PacketCodec(9).encode_message(b"abc"),
    ],
    "token": [b"eyJhbGciOiJIUzI1NiIsImtpZCI6IlBPT0wifQ.eyJzdWIiOiJhQGIiLCJpc3MiOiJiIn0.c2ln"],
}
REGRESSIONS = {
    "expression": [b"--00"],
    "event_log": [b"005 (001.000.000) x\n\tPartitionable Resources :  ed\n\t   Cpus : 0 \x1d1\n...\n"],
}
