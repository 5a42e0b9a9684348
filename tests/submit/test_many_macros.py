"""Each queue statement sees the macros that were defined before it, however many there are."""

from pyschedd.settings.loader import from_text
from pyschedd.submit.api import parse_submission


def build_arguments(text, directory):
    submission = parse_submission(
        f"executable = /bin/true\n{text}", settings=from_text(""), environ={}, directory=str(directory)
    )
    batches = list(submission.build_clusters()[0].iter_batches(1))
    return [cell for batch in batches for cell in batch.frame.get_column("Args")], len(batches)


def test_a_statement_sees_only_earlier_macros(tmp_path):
    statements = "".join(
        f"name{n} = v{n}\narguments = $(name{n}) $(name{n + 1}:none)\nqueue\n" for n in range(250)
    )
    arguments, _ = build_arguments(statements, tmp_path)
    assert arguments == [f"v{n} none" for n in range(250)]


def test_statements_after_many_macros_are_merged(tmp_path):
    macros = "".join(f"name{n} = v{n}\n" for n in range(300)) + "arguments = $(name298) $(name299)\nqueue\n"
    statements = "".join(f"name299 = w{n}\nqueue\n" for n in range(10))
    arguments, batch_count = build_arguments(macros + statements, tmp_path)
    assert (arguments, batch_count) == (["v298 v299"] + [f"v298 w{n}" for n in range(10)], 2)
