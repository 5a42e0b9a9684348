"""Functions for job arguments, environments and owners."""

import pwd
from collections.abc import Iterable

from pyschedd.classad import job_arguments
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.values import ERROR, MAX_SIZE, UNDEFINED, Function, Value


def _limit_size(text: str) -> Value:
    return text if len(text) <= MAX_SIZE else ERROR


def args_to_list(text: Value, version: Value = 2) -> Value:
    if type(text) is not str or type(version) is not int or version not in (1, 2):
        return ERROR
    try:
        return [
            *(job_arguments.split_v2_arguments if version == 2 else job_arguments.split_v1_arguments)(text)
        ]
    except job_arguments.QuotingError:
        return ERROR


def list_to_args(items: Value, version: Value = 2) -> Value:
    if not isinstance(items, list) or type(version) is not int or version not in (1, 2):
        return ERROR
    words = [item for item in items if type(item) is str]
    if len(words) < len(items):
        return ERROR
    if version == 2:
        return _limit_size(job_arguments.format_arguments(words))
    return " ".join(words) if set("".join(words)).isdisjoint(job_arguments.WHITESPACE) else ERROR


def _format_environment(entries: Iterable[str]) -> Value:
    try:
        return _limit_size(job_arguments.format_environment(job_arguments.parse_environment_entries(entries)))
    except job_arguments.QuotingError:
        return ERROR


def environment_from_v1(text: Value) -> Value:
    return (
        _format_environment(job_arguments.split_v1_environment(text))
        if type(text) is str
        else get_type_error_value(text)
    )


def merge_environment(*values: Value) -> Value:
    """Merge environments. Later variables override earlier ones, and undefined arguments are skipped."""
    texts = [value for value in values if type(value) is str]
    if len(texts) + values.count(UNDEFINED) < len(values) or sum(map(len, texts)) > MAX_SIZE:
        return ERROR
    return _format_environment(entry for text in texts for entry in job_arguments.split_v2_arguments(text))


def get_user_home(user: Value, default: Value = UNDEFINED) -> Value:
    fallback = default if type(default) is str else ""
    if type(user) is not str:
        return fallback or get_type_error_value(user)
    try:
        return pwd.getpwnam(user).pw_dir
    except KeyError:
        return fallback or UNDEFINED


def map_user(name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED) -> Value:
    """Return `default`: only the daemon's job rules have user maps, so no user is found elsewhere."""
    return ERROR if ERROR in (name, user) else default


FUNCTIONS: dict[str, Function] = {
    "argstolist": args_to_list,
    "listtoargs": list_to_args,
    "envv1tov2": environment_from_v1,
    "mergeenvironment": merge_environment,
    "userhome": get_user_home,
    "usermap": map_user,
}
