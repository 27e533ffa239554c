"""`match` as nested `if` statements, whose tests narrow the subject as any others do.

match point:                      subject, is_open = point, True
    case (0, y): found(y)         if is_open:
                                      if isinstance(subject, Sequence) and len(subject) == 2 and subject[0] == 0:
                                          y, is_open = subject[1], False
                                          found(y)
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from tensorscript.frontend.python.trees import Given, Hole, Namer, located, template

Block = list[ast.stmt]
_MATCH_THEMSELVES = ("bool", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple")
_FUNCTIONS = (isinstance, len, list, dict, str, getattr, hasattr)


def _fill(text: str, like: ast.AST, **holes: Hole) -> Block:
    """The builtins are Python's, whatever the program calls by their names."""
    return template(text, like, **{function.__name__: Given(function) for function in _FUNCTIONS}, **holes)


class _Case:
    """Captures go to variables of their own first, since a pattern that fails binds nothing."""

    def __init__(self, pattern: ast.pattern, fresh: Namer) -> None:
        self.fresh = fresh
        names = (getattr(node, "name", None) or getattr(node, "rest", None) for node in ast.walk(pattern))
        self.captures = {name: fresh(name) for name in dict.fromkeys(names) if name}

    def part(self, pattern: ast.pattern, value: str, subject: str, then: Block, **holes: Hole) -> Block:
        """Match the expression `value`, which is made of `subject`."""
        part = self.fresh("part")
        return _fill(f"part = {value}", pattern, part=part, subject=subject, **holes) + self.match(pattern, part, then)

    def match(self, pattern: ast.pattern, subject: str, then: Block) -> Block:
        """Statements that run `then` if the variable `subject` matches."""
        match pattern:
            case ast.MatchValue(value):
                return _fill("if subject == value: then", pattern, subject=subject, value=value, then=then)
            case ast.MatchSingleton(constant):
                return _fill(f"if subject is {constant}: then", pattern, subject=subject, then=then)
            case ast.MatchAs(inner, name):
                if name:
                    then = _fill("name = subject", pattern, name=self.captures[name], subject=subject) + then
                return self.match(inner, subject, then) if inner else then
            case ast.MatchOr(options):
                found = self.fresh("found")
                tries = _fill("found = False", pattern, found=found)
                for option in options:
                    attempt = self.match(option, subject, _fill("found = True", option, found=found))
                    tries += _fill("if not found: attempt", option, found=found, attempt=attempt)
                return tries + _fill("if found: then", pattern, found=found, then=then)
            case ast.MatchSequence():
                return self.sequence(pattern, subject, then)
            case ast.MatchMapping():
                return self.mapping(pattern, subject, then)
        assert isinstance(pattern, ast.MatchClass)
        return self.instance(pattern, subject, then)

    def sequence(self, pattern: ast.MatchSequence, subject: str, then: Block) -> Block:
        parts, count = pattern.patterns, len(pattern.patterns)
        star = next((i for i, part in enumerate(parts) if isinstance(part, ast.MatchStar)), count)
        for position, part in reversed(list(enumerate(parts))):
            if not isinstance(part, ast.MatchStar):
                then = self.part(part, f"subject[{position if position < star else position - count}]", subject, then)
            elif part.name:
                rest = f"name = list(subject[{star} : len(subject) - {count - star - 1}])"
                then = _fill(rest, part, name=self.captures[part.name], subject=subject) + then
        size = f"== {count}" if star == count else f">= {count - 1}"
        text = f"if isinstance(subject, kind):\n if not isinstance(subject, str):\n  if len(subject) {size}: then"
        return _fill(text, pattern, subject=subject, kind=Given(Sequence), then=then)

    def mapping(self, pattern: ast.MatchMapping, subject: str, then: Block) -> Block:
        if pattern.rest:
            rest = self.captures[pattern.rest]
            removals = [s for key in pattern.keys for s in _fill("del rest[key]", key, rest=rest, key=key)]
            then = _fill("rest = dict(subject)", pattern, rest=rest, subject=subject) + removals + then
        for key, part in reversed(list(zip(pattern.keys, pattern.patterns))):
            then = self.part(part, "subject[key]", subject, then, key=key)
            then = _fill("if key in subject: then", key, key=key, subject=subject, then=then)
        return _fill("if isinstance(subject, kind): then", pattern, subject=subject, kind=Given(Mapping), then=then)

    def instance(self, pattern: ast.MatchClass, subject: str, then: Block) -> Block:
        for name, part in reversed(list(zip(pattern.kwd_attrs, pattern.kwd_patterns))):
            then = self.part(part, f"subject.{name}", subject, then)
            then = _fill(f"if hasattr(subject, '{name}'): then", part, subject=subject, then=then)
        is_whole = getattr(pattern.cls, "id", None) in _MATCH_THEMSELVES and len(pattern.patterns) == 1
        for position, part in reversed(list(enumerate(pattern.patterns))):
            value = "subject" if is_whole else f"getattr(subject, cls.__match_args__[{position}])"
            then = self.part(part, value, subject, then, cls=pattern.cls)
        return _fill("if isinstance(subject, cls): then", pattern, subject=subject, cls=pattern.cls, then=then)


def as_conditionals(node: ast.Match, fresh: Namer) -> Block:
    subject, is_open = fresh("subject"), fresh("is_open")
    result = _fill("subject = value\nis_open = True", node, subject=subject, is_open=is_open, value=node.subject)
    for option in node.cases:
        case, pattern = _Case(option.pattern, fresh), option.pattern
        then = _fill("is_open = False", pattern, is_open=is_open) + option.body
        if option.guard is not None:
            then = [located(ast.If(option.guard, then, []), option.guard)]
        for name, captured in case.captures.items():
            then = _fill("name = captured", pattern, name=name, captured=captured) + then
        attempt = case.match(pattern, subject, then)
        result += _fill("if is_open: attempt", pattern, is_open=is_open, attempt=attempt)
    return result
