"""The functions of the native runtime that compiled code calls: their signatures, and what they change.

`backend/runtime/` defines each under the same name, and a test compares the two.
"""

from __future__ import annotations

from enum import Enum, StrEnum, auto
from typing import Self

from tensorscript.dialects.interface import Effect


class Passed(StrEnum):
    """How an argument or a result is held."""

    INT = auto()
    FLOAT = auto()
    BOOL = auto()
    VALUE = auto()
    """Tagged."""
    STRING = auto()
    SEQUENCE = auto()
    """A list, a tuple, or the fields of an object."""
    TABLE = auto()
    """A dict or a set."""
    TENSOR = auto()
    POINTER = auto()
    VOID = auto()
    """The result of a routine that cannot fail. Only the `llvm` stage calls those."""


INT, FLOAT, BOOL, VALUE, STRING, SEQUENCE, TABLE, TENSOR, POINTER, VOID = Passed


class Changes(Enum):
    NOTHING = auto()
    """So a call whose result is not used may be dropped."""
    STATE = auto()
    """Its first operand, or something outside the program; the elements of no tensor."""
    TENSORS = auto()
    """Its last operand, and perhaps any tensor that code outside the program can reach."""


class Routine(StrEnum):
    """A routine whose result is None tells only whether it had memory enough; the call ends if not."""

    parameters: tuple[Passed, ...]
    result: Passed | None
    changes: Changes

    def __new__(
        cls,
        symbol: str,
        parameters: tuple[Passed, ...] = (),
        result: Passed | None = None,
        changes: Changes = Changes.NOTHING,
    ) -> Self:
        member = str.__new__(cls, symbol)
        member._value_, member.parameters, member.result, member.changes = symbol, parameters, result, changes
        return member

    @property
    def takes_call(self) -> bool:
        """Whether the record of the call comes before its parameters."""
        return self.startswith(("calls.", "cycles.", "journal.", "reports."))

    BOXES_SUPPRESS = "boxes.suppress", (TENSOR, FLOAT, INT, TENSOR), None, Changes.TENSORS

    CALLS_CALL_PYTHON = "calls.call_python", (VALUE,), SEQUENCE, Changes.TENSORS
    CALLS_DESCRIBE = "calls.describe", (VALUE,), STRING
    CALLS_FAIL = "calls.fail", (POINTER, POINTER, POINTER), VOID, Changes.STATE
    CALLS_HAS_STACK = "calls.has_stack", (), BOOL
    CALLS_DEOPTIMIZE = "calls.deoptimize", (POINTER, VALUE), VOID, Changes.STATE
    CALLS_NAME_TENSOR = "calls.name_tensor", (TENSOR, INT), None, Changes.STATE
    CALLS_RANDOM_KEY = "calls.random_key", (), INT, Changes.STATE
    CALLS_RECORD = "calls.record", (INT, INT, INT, INT), None, Changes.STATE
    CALLS_REFUEL = "calls.refuel", (), None, Changes.STATE
    CALLS_REPORT = "calls.report", (), None, Changes.STATE
    CALLS_THROW = "calls.throw", (POINTER, STRING, VALUE), VOID, Changes.STATE
    CALLS_WRITE = "calls.write", (VALUE,), None, Changes.STATE

    CHARACTERS_ALL_IN = "characters.all_in", (STRING, INT, INT), BOOL
    CHARACTERS_CAPITALIZE = "characters.capitalize", (STRING,), STRING
    CHARACTERS_CASEFOLD = "characters.casefold", (STRING,), STRING
    CHARACTERS_ESCAPE = "characters.escape", (STRING,), STRING
    CHARACTERS_HAS_ONLY_CASE = "characters.has_only_case", (STRING, INT), BOOL
    CHARACTERS_IS_ASCII = "characters.is_ascii", (STRING,), BOOL
    CHARACTERS_IS_IDENTIFIER = "characters.is_identifier", (STRING,), BOOL
    CHARACTERS_IS_TITLE = "characters.is_title", (STRING,), BOOL
    CHARACTERS_LOWER = "characters.lower", (STRING,), STRING
    CHARACTERS_QUOTE = "characters.quote", (STRING,), STRING
    CHARACTERS_SWAPCASE = "characters.swapcase", (STRING,), STRING
    CHARACTERS_TITLE = "characters.title", (STRING,), STRING
    CHARACTERS_UPPER = "characters.upper", (STRING,), STRING

    CHECKS_ACCESS = "checks.access", (INT, INT, INT, INT, INT), INT
    CHECKS_DISTANCE = "checks.distance", (TENSOR, TENSOR), INT
    CHECKS_HOLDS = "checks.holds", (TENSOR, TENSOR), BOOL, Changes.STATE
    CHECKS_FLAG_FAULT = "checks.flag_fault", (BOOL,), VOID, Changes.STATE
    CHECKS_PASSED = "checks.passed", (), BOOL, Changes.STATE
    CHECKS_SPAN = "checks.span", (TENSOR,), INT

    CONSTANTS_EXTEND = "constants.extend", (SEQUENCE, STRING, INT, INT), None, Changes.STATE
    CYCLES_WATCH = "cycles.watch", (VALUE,), None, Changes.STATE

    DICTS_CLEAR = "dicts.clear", (TABLE,), None, Changes.STATE
    DICTS_DISCARD = "dicts.discard", (TABLE, VALUE), None, Changes.STATE
    DICTS_FIND = "dicts.find", (TABLE, VALUE), INT
    DICTS_IS_ORDERED_DICT = "dicts.is_ordered_dict", (TABLE,), BOOL
    DICTS_KEY_AT = "dicts.key_at", (TABLE, INT), VALUE
    DICTS_LENGTH = "dicts.length", (TABLE,), INT
    DICTS_MARK_ORDERED_DICT = "dicts.mark_ordered_dict", (TABLE,), None, Changes.STATE
    DICTS_NEW = "dicts.new", (), TABLE
    DICTS_SET = "dicts.set", (TABLE, VALUE, VALUE), None, Changes.STATE
    DICTS_VALUE_AT = "dicts.value_at", (TABLE, INT), VALUE
    DICTS_VALUE_OF = "dicts.value_of", (TABLE, INT), VALUE

    DIVISORS_GREATEST_COMMON = "divisors.greatest_common", (TENSOR, TENSOR), None, Changes.TENSORS

    FOURIER_TRANSFORM = "fourier.transform", (TENSOR, INT, TENSOR), None, Changes.TENSORS

    GRADIENTS_DETACH = "gradients.detach", (TENSOR,), None, Changes.STATE
    GRADIENTS_IS_LEAF = "gradients.is_leaf", (TENSOR,), BOOL
    GRADIENTS_IS_TRACKED_LEAF = "gradients.is_tracked_leaf", (TENSOR,), BOOL
    GRADIENTS_IS_VIEW = "gradients.is_view", (TENSOR,), BOOL
    GRADIENTS_RECORD = "gradients.record", (TENSOR, BOOL), None, Changes.STATE
    GRADIENTS_REQUIRES_GRAD = "gradients.requires_grad", (TENSOR,), BOOL
    GRADIENTS_SET_REQUIRES_GRAD = "gradients.set_requires_grad", (TENSOR, BOOL), None, Changes.STATE

    JOURNAL_ADD = "journal.add", (TENSOR, TENSOR, TENSOR), None, Changes.STATE
    SYSTEM_NANOSECONDS = "system.nanoseconds", (), INT, Changes.STATE

    LISTS_APPEND = "lists.append", (SEQUENCE, VALUE), None, Changes.STATE
    LISTS_CLEAR = "lists.clear", (SEQUENCE,), None, Changes.STATE
    LISTS_DELETE = "lists.delete", (SEQUENCE, INT), None, Changes.STATE
    LISTS_FIELD = "lists.field", (SEQUENCE, INT), VALUE
    LISTS_GET = "lists.get", (SEQUENCE, INT), VALUE
    LISTS_INSERT = "lists.insert", (SEQUENCE, INT, VALUE), None, Changes.STATE
    LISTS_LENGTH = "lists.length", (SEQUENCE,), INT
    LISTS_MARK_CLEAN = "lists.mark_clean", (VALUE,), None, Changes.STATE
    LISTS_NEW = "lists.new", (), SEQUENCE
    LISTS_REVERSE = "lists.reverse", (SEQUENCE,), None, Changes.STATE
    LISTS_SET_FIELD = "lists.set_field", (SEQUENCE, INT, VALUE), None, Changes.STATE
    LISTS_TAKE = "lists.take", (SEQUENCE, INT), VALUE, Changes.STATE

    MATRICES_CHOLESKY = "matrices.cholesky", (TENSOR,), None, Changes.TENSORS
    MATRICES_ELIMINATE = "matrices.eliminate", (TENSOR,), None, Changes.TENSORS
    MATRICES_ORTHOGONALIZE = "matrices.orthogonalize", (INT, TENSOR), None, Changes.TENSORS
    MATRICES_REFLECT = "matrices.reflect", (INT, TENSOR), None, Changes.TENSORS

    NUMERALS_BIT_LENGTH = "numerals.bit_length", (INT,), INT
    NUMERALS_DIVIDE = "numerals.divide", (INT, INT), FLOAT
    NUMERALS_FROM_FLOAT = "numerals.from_float", (FLOAT,), STRING
    NUMERALS_FROM_INT = "numerals.from_int", (INT,), STRING
    NUMERALS_GROUPED = "numerals.grouped", (STRING, INT, INT, INT, BOOL), STRING
    NUMERALS_IN_BASE = "numerals.in_base", (INT, INT), STRING
    NUMERALS_ROUND = "numerals.round", (FLOAT, INT), FLOAT
    NUMERALS_WITH_PRECISION = "numerals.with_precision", (FLOAT, INT, INT, BOOL), STRING

    ORDERING_SORT = "ordering.sort", (SEQUENCE, SEQUENCE, BOOL), INT, Changes.STATE

    PARSING_AS_BYTES = "parsing.as_bytes", (STRING,), STRING
    PARSING_INT_OUTCOME = "parsing.int_outcome", (STRING, INT), INT
    PARSING_IS_FLOAT = "parsing.is_float", (STRING,), BOOL
    PARSING_NORMALIZED = "parsing.normalized", (STRING,), STRING
    PARSING_TO_FLOAT = "parsing.to_float", (STRING,), FLOAT
    PARSING_TO_INT = "parsing.to_int", (STRING, INT), INT

    PARTITIONING_LEAST = "partitioning.least", (TENSOR, INT, TENSOR), None, Changes.TENSORS

    REPORTS_IS_RAISED = "reports.is_raised", (), BOOL
    REPORTS_ISSUE = "reports.issue", (VALUE,), None, Changes.STATE

    SCANS_ACCUMULATE = "scans.accumulate", (TENSOR, INT, TENSOR), None, Changes.TENSORS
    SCANS_ACCUMULATE_LOGARITHMS = "scans.accumulate_logarithms", (TENSOR,), None, Changes.TENSORS
    SCANS_LOCATE_MAXIMA = "scans.locate_maxima", (TENSOR, TENSOR), None, Changes.TENSORS

    SEARCHING_COUNT = "searching.count", (STRING, STRING, INT, INT), INT
    SEARCHING_FIND = "searching.find", (STRING, STRING, INT, INT, BOOL), INT
    SEARCHING_MATCHES = "searching.matches", (STRING, STRING, INT), BOOL
    SEARCHING_REPLACE = "searching.replace", (STRING, STRING, STRING, INT), STRING
    SEARCHING_SPLIT = "searching.split", (STRING, STRING, INT, BOOL), SEQUENCE
    SEARCHING_SPLIT_LINES = "searching.split_lines", (STRING, BOOL), SEQUENCE
    SEARCHING_SPLIT_WORDS = "searching.split_words", (STRING, INT, BOOL), SEQUENCE
    SEARCHING_STRIP = "searching.strip", (STRING, STRING, BOOL, BOOL, BOOL), STRING

    SELECTION_LOCATE_RANKS = "selection.locate_ranks", (TENSOR, TENSOR), None, Changes.TENSORS
    SELECTION_NONZERO = "selection.nonzero", (TENSOR, TENSOR), None, Changes.TENSORS

    SETS_DISCARD = "sets.discard", (TABLE, VALUE), None, Changes.STATE
    SETS_MEMBER_AT = "sets.member_at", (TABLE, INT), VALUE
    SETS_MERGE = "sets.merge", (TABLE, TABLE), None, Changes.STATE
    SETS_NEXT_SLOT = "sets.next_slot", (TABLE, INT), INT
    SETS_PLACE = "sets.place", (TABLE, INT, INT), None, Changes.STATE
    SETS_PURGE = "sets.purge", (TABLE,), None, Changes.STATE
    SETS_REPLACE = "sets.replace", (TABLE, TABLE), None, Changes.STATE
    SETS_RESERVE = "sets.reserve", (TABLE, INT), None, Changes.STATE
    SETS_SLOT_TO_POP = "sets.slot_to_pop", (TABLE,), INT, Changes.STATE
    SETS_START_LAYOUT = "sets.start_layout", (TABLE, INT, INT), None, Changes.STATE

    SHADOWS_DESCRIBE = "shadows.describe", (TENSOR,), TENSOR
    SHADOWS_DISCARD = "shadows.discard", (TABLE, TENSOR), None, Changes.STATE
    SHADOWS_FINISH = "shadows.finish", (TABLE, TABLE), SEQUENCE, Changes.STATE
    SHADOWS_GIVE = "shadows.give", (TABLE, INT, TENSOR, BOOL), None, Changes.STATE
    SHADOWS_HAS = "shadows.has", (TABLE, TENSOR), BOOL
    SHADOWS_IS_AMBIGUOUS = "shadows.is_ambiguous", (TABLE,), BOOL
    SHADOWS_IS_ANY_WANTED = "shadows.is_any_wanted", (TABLE,), BOOL
    SHADOWS_IS_CUT = "shadows.is_cut", (TABLE, TENSOR), BOOL
    SHADOWS_IS_WANTED = "shadows.is_wanted", (TABLE, TENSOR), BOOL
    SHADOWS_KEEP = "shadows.keep", (TABLE, TABLE, TENSOR, BOOL), None, Changes.STATE
    SHADOWS_NAME_OF = "shadows.name_of", (TENSOR,), INT
    SHADOWS_START = "shadows.start", (TABLE, BOOL), TABLE
    SHADOWS_TAKE = "shadows.take", (TABLE, TABLE, TENSOR), TENSOR, Changes.STATE
    SHADOWS_VIEW = "shadows.view", (TABLE, TENSOR, BOOL), TENSOR, Changes.STATE
    SHADOWS_WANT = "shadows.want", (TABLE, TENSOR), None, Changes.STATE

    SORTING_ORDER = "sorting.order", (TENSOR, TENSOR), None, Changes.TENSORS
    SORTING_SEARCH = "sorting.search", (TENSOR, INT, TENSOR), None, Changes.TENSORS

    STRINGS_COMPARE = "strings.compare", (STRING, STRING), INT
    STRINGS_CONCATENATE = "strings.concatenate", (STRING, STRING), STRING
    STRINGS_EQUAL = "strings.equal", (STRING, STRING), BOOL
    STRINGS_FROM_POINT = "strings.from_point", (INT,), STRING
    STRINGS_JOIN = "strings.join", (STRING, SEQUENCE), STRING
    STRINGS_LENGTH = "strings.length", (STRING,), INT
    STRINGS_PAD = "strings.pad", (STRING, INT, INT, INT), STRING
    STRINGS_POINT_AT = "strings.point_at", (STRING, INT), INT
    STRINGS_REPEAT = "strings.repeat", (STRING, INT), STRING
    STRINGS_SELECT = "strings.select", (STRING, INT, INT, INT), STRING

    TENSORS_ARENA = "tensors.arena", (POINTER, POINTER), TENSOR
    TENSORS_NEW = "tensors.new", (POINTER,), TENSOR
    TENSORS_VIEW = "tensors.view", (TENSOR, POINTER), TENSOR

    THREADS_SHARE = "threads.share", (POINTER, POINTER, INT, INT, INT), None, Changes.STATE

    VALUES_ASSIGN = "values.assign", (POINTER, VALUE), VOID, Changes.STATE
    VALUES_IDENTICAL = "values.identical", (VALUE, VALUE), BOOL
    VALUES_RELEASE = "values.release", (POINTER,), VOID, Changes.STATE
    VALUES_RETAIN = "values.retain", (POINTER,), VOID, Changes.STATE
    VALUES_UNWIND = "values.unwind", (POINTER, POINTER, INT), VOID, Changes.STATE


ALLOCATORS = (Routine.LISTS_NEW, Routine.DICTS_NEW, Routine.TENSORS_NEW)
"""These give a new object, to which nothing else refers."""
FILLERS = (Routine.CONSTANTS_EXTEND, Routine.LISTS_APPEND, Routine.LISTS_SET_FIELD, Routine.DICTS_SET)
"""These only put something into their first operand."""
EFFECTS = {
    Routine.CALLS_CALL_PYTHON: Effect.CALLS_PYTHON,
    Routine.CALLS_WRITE: Effect.PRINTS,
    Routine.CALLS_RANDOM_KEY: Effect.DRAWS_RANDOM,
}
"""Those that reach outside the call."""
