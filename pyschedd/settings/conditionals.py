"""if, elif, else and endif."""

from pyschedd.common.condor_version import CONDOR_RELEASE
from pyschedd.settings import literals
from pyschedd.settings.errors import MacroError
from pyschedd.settings.macro_syntax import is_name
from pyschedd.settings.macros import Scope
from pyschedd.settings.templates import find_template_labels

KEYWORDS = ("if", "elif", "else", "endif")
_BOOLEAN_LITERALS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
# Operator -> the results of comparing our version with the operand that satisfy it
_COMPARISONS = {"==": (0,), "=": (0,), "!=": (-1, 1), "<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1)}


class _OpenConditional:
    """An `if` whose `endif` has not been read. `is_resolved` means that no later branch can be taken."""

    __slots__ = ("in_else", "is_active", "is_resolved", "line")

    def __init__(self, line: int, is_resolved: bool) -> None:
        self.line = line
        self.is_resolved = is_resolved
        self.is_active = self.in_else = False


class ConditionalStack:
    """The conditionals that enclose the current line of one file."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.open_conditionals: list[_OpenConditional] = []

    @property
    def is_active(self) -> bool:
        return not self.open_conditionals or self.open_conditionals[-1].is_active

    def handle_keyword(self, keyword: str, condition: str, line: int) -> None:
        if keyword == "if":
            self.open_conditionals.append(_OpenConditional(line, is_resolved=not self.is_active))
        elif not self.open_conditionals:
            raise MacroError(f"{keyword} without matching if")
        branch = self.open_conditionals[-1]
        if keyword == "endif":
            self.open_conditionals.pop()
            return
        if branch.in_else:
            raise MacroError(f"{keyword} is not allowed after else")
        branch.in_else = keyword == "else"
        branch.is_active = not branch.is_resolved and (
            branch.in_else or self._evaluate_condition(keyword, condition)
        )
        branch.is_resolved |= branch.is_active

    def _evaluate_condition(self, keyword: str, condition: str) -> bool:
        text = self._scope.expand(condition).strip()
        negated = text.startswith("!")
        text = text.removeprefix("!").lstrip()
        if not text and "$" in condition:
            return negated
        try:
            simple_result = _evaluate_simple_condition(text, self._scope)
            return (
                simple_result != negated
                if simple_result is not None
                else _evaluate_expression("!" * negated + text, self._scope)
            )
        except MacroError as error:
            raise MacroError(f"{condition} is not a valid {keyword} condition because {error}") from None


def _evaluate_simple_condition(text: str, scope: Scope) -> bool | None:
    lower = text.lower()
    if lower in _BOOLEAN_LITERALS:
        return _BOOLEAN_LITERALS[lower]
    if (number := literals.parse_real_literal(text)) is not None:
        return number != 0
    if lower.split(None, 1)[:1] == ["defined"]:
        return _is_defined(lower.removeprefix("defined").strip(), scope)
    if lower.startswith("version") and not lower[7:8].isalnum() and lower[7:8] != "_":
        return _compare_version(lower.removeprefix("version").strip())
    return None


def _is_defined(name: str, scope: Scope) -> bool:
    if not name:
        return False
    if name.startswith("use "):
        category, _, template = name.removeprefix("use ").partition(":")
        return bool(find_template_labels(category.strip(), template.strip()))
    if name in ("true", "false") or literals.parse_real_literal(name) is not None:
        return True
    if not is_name(name):
        raise MacroError("defined argument must be param name, boolean, or number")
    value = scope.lookup(name)
    return name in _BOOLEAN_LITERALS if value is None else bool(value)


def _compare_version(comparison: str) -> bool:
    version = comparison.lstrip("<>=!")
    accepted_results = _COMPARISONS.get(comparison.removesuffix(version))
    fields = [literals.parse_integer_literal(field) for field in version.strip().removeprefix("v").split(".")]
    operand_version = tuple(field for field in fields if field is not None)
    if (
        accepted_results is None
        or len(operand_version) != len(fields)
        or len(operand_version) not in (2, 3)
        or operand_version[0] < 6
    ):
        raise MacroError("the version literal is invalid")
    current_version = CONDOR_RELEASE[: len(operand_version)]
    return (current_version > operand_version) - (current_version < operand_version) in accepted_results


def _evaluate_expression(text: str, scope: Scope) -> bool:
    value = literals.evaluate_text(text, scope.now, scope.ad)
    if isinstance(value, int | float):
        return bool(value)
    if not text or is_name(text.lstrip("!")):
        raise MacroError("expression is not a conditional")
    raise MacroError("complex conditionals are not supported")
