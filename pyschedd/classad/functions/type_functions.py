"""Type tests, type conversions and time()."""

from pyschedd.classad.conversions import to_boolean, to_integer, to_real, to_string
from pyschedd.classad.values import ERROR, UNDEFINED, AbsoluteTime, Function, Record, RelativeTime

FUNCTIONS: dict[str, Function] = {
    "isundefined": lambda value: value is UNDEFINED,
    "iserror": lambda value: value is ERROR,
    "isstring": lambda value: type(value) is str,
    "isinteger": lambda value: type(value) is int,
    "isreal": lambda value: type(value) is float,
    "isboolean": lambda value: type(value) is bool,
    "islist": lambda value: isinstance(value, list),
    "isclassad": lambda value: type(value) is Record,
    "isabstime": lambda value: type(value) is AbsoluteTime,
    "isreltime": lambda value: type(value) is RelativeTime,
    "int": to_integer,
    "real": to_real,
    "string": to_string,
    "bool": to_boolean,
    "debug": lambda value: value,
}
SCOPED: dict[str, Function] = {"time": lambda scope: int(scope.now)}
