"""Errors common to all commands, with the text that each HTCondor command prints for them."""

_ACTION_COMMANDS = "rm hold release suspend continue vacate_job"
_ERROR_TEMPLATES = {
    "unknown option": {
        _ACTION_COMMANDS: "Unrecognized option: {word}",
        "history": "Error: Unknown argument {word}",
        "status": "Error:  Unknown option {word}",
        "qedit": "{command}: {word} is not a valid option",
        "config_val": "{word} is not a valid argument",
        "reconfig reschedule": 'ERROR: invalid argument "{word}"',
    },
    "incomplete option": {
        f"{_ACTION_COMMANDS} submit status": "{command}: {word} requires another argument",
        "q": "Error: {word} requires another parameter",
        "history userprio": "Error: Argument {word} requires another parameter",
        "config_val": "{word} requires an argument",
        "reconfig reschedule": "ERROR: {word} requires another argument",
    },
    "unknown schedd": {
        _ACTION_COMMANDS: "Error: cannot get address of schedd {host}",
        "q": "Error: Collector has no record of schedd/submitter",
        "qedit prio": "{command}: No such schedd named {word} in local pool",
        "history": "Unable to locate remote schedd (name={word}, pool=).",
    },
}


def format_error_message(command: str, error_kind: str, word: str) -> str:
    """Return the message of `command` for `error_kind` and the argument `word`, or "" if it has no specific
    one.
    """
    name = command.removeprefix("condor_")
    text = next((text for names, text in _ERROR_TEMPLATES[error_kind].items() if name in names.split()), "")
    return text.format(command=command, word=word, host=word.rpartition("@")[2])
