"""Parses a transform into steps, and reports every error that can be detected without a job."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyschedd.classad.cells import is_attribute_name
from pyschedd.classad.expression import Expression
from pyschedd.classad.functions.regexp import Pattern
from pyschedd.classad.values import ExpressionError
from pyschedd.queue.provenance.origins import IDENTITY_ATTRIBUTES, Origin
from pyschedd.queue.transforms.backreferences import compile_pattern
from pyschedd.queue.transforms.classad_syntax import convert_to_statements
from pyschedd.queue.transforms.macros import is_job_macro, parse_condition, rewrite_job_references
from pyschedd.queue.transforms.user_maps import UserMaps
from pyschedd.settings.conditionals import KEYWORDS
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.macro_syntax import is_name, iter_macros
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import Line
from pyschedd.settings.statements import Definition, split_statement
from pyschedd.settings.validation import calls_user_map

_EXPRESSION_KEYWORDS = ("SET", "DEFAULT", "EVALSET", "EVALMACRO")
_PATTERN_KEYWORDS = ("COPY", "RENAME", "DELETE")
# UNIVERSE is for the job router: HTCondor's schedd reads it, and does nothing with it.
_IGNORED_KEYWORDS = ("NAME", "UNIVERSE")
_ARGUMENTS = re.compile(r"(?:/(?P<pattern>.*?)/(?P<flags>\w*)|(?P<name>[^\s=,]*))\s*[=,]?\s*(?P<rest>.*)")


@dataclass(frozen=True, slots=True)
class Step:
    """One statement. `keyword` is "=" for a macro definition.

    `expression` is the compiled `text`, if it is constant.
    """

    keyword: str
    name: str
    text: str
    origin: Origin
    expression: Expression | None = None
    pattern: Pattern | None = None


@dataclass(slots=True)
class Conditional:
    """An if with its elifs and else. Each branch is a condition and its steps."""

    line: Line
    branches: list[tuple[Step, list[Step | Conditional]]] = field(default_factory=list)


@dataclass(slots=True)
class Transform:
    steps: list[Step | Conditional] = field(default_factory=list)
    requirements: Expression | None = None


def read_transforms(settings: Settings) -> list[Transform]:
    """Parse the transforms in JOB_TRANSFORM_NAMES, in order. As in HTCondor, an undefined one is skipped."""
    names = [name for name in settings.get_list("JOB_TRANSFORM_NAMES") if name.upper() != "NAMES"]
    definitions = filter(None, (settings.get_definition(f"JOB_TRANSFORM_{name}") for name in names))
    return parse_transforms(settings, definitions)


def parse_transforms(settings: Settings, definitions: Iterable[Definition]) -> list[Transform]:
    """Parse `definitions`, which are applied in order and share their temporary macros."""
    maps, temporary_macros = UserMaps(settings), _JobDependentMacros()
    return [
        _TransformParser(settings, maps, definition, temporary_macros).parse_transform()
        for definition in definitions
    ]


def parse_job_transform(settings: Settings, attribute: str, text: str) -> Transform:
    """Parse the transform `text` from a job's `attribute`. Raises ConfigError."""
    definition = Definition(attribute, text, "<job>")
    return _TransformParser(settings, UserMaps(settings), definition, _JobDependentMacros()).parse_transform()


class _JobDependentMacros(set[str]):
    """The macros whose values depend on the job: the temporary ones defined so far, and the job's
    attributes.
    """

    def __contains__(self, key: object) -> bool:
        return is_job_macro(str(key)) or super().__contains__(key)


class _TransformParser:
    def __init__(
        self,
        settings: Settings,
        maps: UserMaps,
        definition: Definition,
        temporary_macros: _JobDependentMacros,
    ) -> None:
        self._scope = settings.scope
        self._maps = maps
        self._knob = definition.name
        self._temporary_macros = temporary_macros
        self._source = definition.to_source()
        self._transform = Transform()
        self._open_conditionals: list[Conditional] = []

    def parse_transform(self) -> Transform:
        while line := self._source.read_line():
            try:
                self._parse_line(line)
            except (MacroError, ExpressionError) as error:
                raise ConfigError(f"{self._knob}: {error}", line.file, line.line) from None
        if self._open_conditionals:
            line = self._open_conditionals[-1].line
            raise ConfigError(f"{self._knob}: this if has no endif", line.file, line.line)
        return self._transform

    @property
    def _steps(self) -> list[Step | Conditional]:
        return (
            self._open_conditionals[-1].branches[-1][1] if self._open_conditionals else self._transform.steps
        )

    def _parse_line(self, line: Line) -> None:
        origin = Origin("transform", line.location if line.line else line.file, self._knob)
        word, rest, *_ = (*line.text.split(None, 1), "")
        name, options, operator, value = split_statement(line.text)
        if word.startswith("["):
            self._parse_classad(line)
        elif word.lower() in KEYWORDS:
            self._parse_branch(word.lower(), rest, line, origin)
        elif operator in ("=", "@=") and not options and is_name(name):
            text = value if operator == "=" else self._read_lines_until(f"@{value}")
            self._refuse_user_map(text)
            self._steps.append(Step("=", name.lower(), rewrite_job_references(text), origin))
            self._temporary_macros.add(name.lower())
        elif (keyword := word.upper()) == "REQUIREMENTS":
            self._transform.requirements = self._maps.compile_expression(self._expand_constant(rest))
        elif keyword in _EXPRESSION_KEYWORDS or keyword in _PATTERN_KEYWORDS:
            self._steps.append(self._parse_step(keyword, rest, origin))
        elif keyword == "TRANSFORM" and rest not in ("", "1"):
            raise MacroError("TRANSFORM with a count or items is not supported: a job is transformed once")
        elif keyword not in (*_IGNORED_KEYWORDS, "TRANSFORM"):
            valid_keywords = ", ".join(("REQUIREMENTS", *_EXPRESSION_KEYWORDS, *_PATTERN_KEYWORDS))
            raise MacroError(f"{word} is not a valid transform keyword; there are {valid_keywords}")

    def _parse_classad(self, first: Line) -> None:
        lines = [first, *iter(self._source.read_line, None)]
        for text in convert_to_statements(self._scope.expand("\n".join(line.text for line in lines))):
            self._parse_line(Line(text, first.file, first.line, first.last_line))

    def _read_lines_until(self, tag: str) -> str:
        lines: list[str] = []
        while line := self._source.read_line():
            if line.text == tag:
                return " ".join(lines)
            lines.append(line.text)
        raise MacroError(f"there is no {tag} to end this value")

    def _parse_branch(self, keyword: str, condition: str, line: Line, origin: Origin) -> None:
        if keyword == "if":
            self._steps.append(conditional := Conditional(line))
            self._open_conditionals.append(conditional)
        elif not self._open_conditionals:
            raise MacroError(f"{keyword} without matching if")
        elif keyword == "endif":
            self._open_conditionals.pop()
            return
        elif self._open_conditionals[-1].branches[-1][0].keyword == "else":
            raise MacroError(f"{keyword} is not allowed after else")
        text = "true" if keyword == "else" else rewrite_job_references(condition)
        if not text:
            raise MacroError(f"{keyword} needs a condition")
        self._refuse_user_map(text)
        if "$" not in text:
            parse_condition(text)
        self._open_conditionals[-1].branches.append((Step(keyword, "", text, origin), []))

    def _parse_step(self, keyword: str, arguments: str, origin: Origin) -> Step:
        match = _ARGUMENTS.fullmatch(arguments)
        assert match
        name, text = match["name"] or "", match["rest"]
        if keyword == "DELETE" and text:
            raise MacroError(f"DELETE takes one attribute or one /pattern/, and '{text}' is one more")
        if keyword != "DELETE" and not text:
            raise MacroError(f"{keyword} needs 2 arguments")
        if match["pattern"] is not None and keyword in _PATTERN_KEYWORDS:
            if not (pattern := compile_pattern(match["pattern"], "i" + match["flags"])):
                raise MacroError(f"/{match['pattern']}/ is not a regular expression")
            return Step(keyword, "", text, origin, pattern=pattern)
        if keyword == "EVALMACRO":
            if not is_name(name):
                raise MacroError(f"'{name}' is not a macro's name")
        else:
            _check_name(name, is_changed=keyword != "COPY")
        if keyword in _PATTERN_KEYWORDS:
            if text and "$" not in text:
                _check_name(text, is_changed=True)
            return Step(keyword, name, text, origin)
        text = rewrite_job_references(text)
        expression = self._compile_if_constant(text)
        if not expression or keyword in ("SET", "DEFAULT"):
            self._refuse_user_map(text)
        if keyword == "EVALMACRO":
            self._temporary_macros.add(name := name.lower())
        is_full_replacement = expression is not None and keyword != "EVALSET"
        return Step(keyword, name, text, origin._replace(is_full_replacement=is_full_replacement), expression)

    def _refuse_user_map(self, text: str) -> None:
        if calls_user_map(self._expand_if_constant(text) or text):
            raise MacroError(
                "userMap() has its maps only in REQUIREMENTS, EVALSET and EVALMACRO, and only where no macro"
                " differs by job: name the job's attributes instead"
            )

    def _compile_if_constant(self, text: str) -> Expression | None:
        """Compile `text` if it is constant, unless it has macros inside an if, which may guard against unset
        ones.
        """
        constant_text = self._expand_if_constant(text)
        return (
            None
            if constant_text is None or (self._open_conditionals and constant_text != text)
            else self._maps.compile_expression(constant_text)
        )

    def _expand_if_constant(self, text: str) -> str | None:
        """Return `text` expanded if it is the same for every job, or else None."""
        if any(macro.function for macro in iter_macros(text)):
            return None
        pieces = self._scope.split(text, self._temporary_macros)
        return "".join(map(str, pieces)) if all(isinstance(piece, str) for piece in pieces) else None

    def _expand_constant(self, text: str) -> str:
        if any(macro.key in self._temporary_macros for macro in iter_macros(text)):
            raise MacroError("REQUIREMENTS is decided before any macro is set: name the job's attributes")
        return self._scope.expand(text)


def _check_name(name: str, is_changed: bool) -> None:
    if not is_attribute_name(name):
        raise MacroError(f"'{name}' is not an attribute's name")
    if is_changed and name.lower() in IDENTITY_ATTRIBUTES:
        raise MacroError(f"a transform may not change {name}")
