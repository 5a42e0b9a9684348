"""Looks up a built-in function by name.

A family's `FUNCTIONS` take values. Its `SCOPED` functions take the scope and their arguments' syntax trees
instead. Each function's Python signature defines its arity.
"""

from collections.abc import Callable
from types import ModuleType

from pyschedd.classad.functions import (
    dates,
    job_functions,
    lists,
    numbers,
    reflection,
    regexp,
    string_lists,
    strings,
    type_functions,
    versions,
)
from pyschedd.classad.syntax_tree import Call
from pyschedd.classad.values import ERROR, Function

FAMILIES = {
    "type_functions": "isundefined iserror isstring isinteger isreal isboolean islist isclassad "
    "isabstime isreltime int real string bool debug time",
    "strings": "strcat join toupper tolower substr size strcmp stricmp",
    "numbers": "floor ceil ceiling round pow quantize random",
    "lists": "member identicalmember sum avg min max anycompare allcompare",
    "string_lists": "split splitusername splitslotname stringlistsize stringlistsum stringlistavg "
    "stringlistmin stringlistmax stringlistmember stringlistimember stringlistsubsetmatch "
    "stringlistisubsetmatch stringlistsintersect",
    "regexp": "regexp regexpmember regexps replace replaceall stringlist_regexpmember",
    "versions": "versioncmp versionlt versionle versioneq versionge versiongt version_in_range",
    "dates": "abstime reltime currenttime timezoneoffset daytime getyear getmonth getdayofyear getdayofmonth "
    "getdayofweek getdays gethours getminutes getseconds splittime formattime interval",
    "reflection": "eval unparse unresolved evalineachcontext countmatches",
    "job_functions": "envv1tov2 mergeenvironment listtoargs argstolist userhome usermap",
}
_FAMILY_BY_FUNCTION = {name: family for family, names in FAMILIES.items() for name in names.split()}
# With lazy imports, each lambda defers the import of its module.
_MODULE_GETTERS: dict[str, Callable[[], ModuleType]] = {
    "type_functions": lambda: type_functions,
    "strings": lambda: strings,
    "numbers": lambda: numbers,
    "lists": lambda: lists,
    "string_lists": lambda: string_lists,
    "regexp": lambda: regexp,
    "versions": lambda: versions,
    "dates": lambda: dates,
    "reflection": lambda: reflection,
    "job_functions": lambda: job_functions,
}
_CO_VARARGS = 0x04  # inspect.CO_VARARGS


def find_function(call: Call) -> tuple[Function, bool]:
    """Return the function for `call`, and whether it is scoped.

    An unknown name or a wrong argument count is not a syntax error in HTCondor: the call evaluates to error.
    """
    if call.function:
        return call.function, False
    key, count = call.key, len(call.children)
    if key in _FAMILY_BY_FUNCTION:
        family = _MODULE_GETTERS[_FAMILY_BY_FUNCTION[key]]()
        is_scoped = key not in family.FUNCTIONS
        function = family.SCOPED[key] if is_scoped else family.FUNCTIONS[key]
        if _accepts_argument_count(function, count + is_scoped):
            return function, is_scoped
    return lambda *_: ERROR, True


def _accepts_argument_count(function: Function, count: int) -> bool:
    parameter_count = function.__code__.co_argcount
    if count > parameter_count:
        return bool(function.__code__.co_flags & _CO_VARARGS)
    return count >= parameter_count - len(function.__defaults__ or ())
