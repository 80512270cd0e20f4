"""The cases of an evaluation: the rows of a table, all checked against the workflow before any of them runs."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import IO, Any

import msgspec
from msgspec import Struct

from nika.catalog.formatting import format_suggestion
from nika.engine.directives import find_address_error
from nika.errors import UsageError
from nika.evaluation.matching import parse_boolean_cell
from nika.language.inputs import bind_inputs, parse_input_text
from nika.language.model import Input, Workflow
from nika.language.templates import format_as_text
from nika.language.types import find_type_mismatch
from nika.language.values import to_json, to_sorted_json
from nika.security.secrets import Secrets

_EXPECTED_PREFIX = "expected."
_ANSWER_PREFIX = "answers."


class Case(Struct, frozen=True):
    """One row. Its secrets are tokens.

    Attributes:
        key: Identifies the case by its inputs and answers, so that it survives a reordering of the table.
        expected: By the dotted path of an output.
        answers: By the address of a question.
    """

    index: int
    key: str
    inputs: dict[str, Any]
    expected: dict[str, Any]
    answers: dict[str, Any]


_decode_case = msgspec.json.Decoder(Case).decode


class CaseTable:
    """Validated cases, kept in the temporary `file` so that memory does not grow with their number.

    Args:
        name: Names the table in error messages.
        has_scorer: Whether a scorer reads the expected values, which then need not be outputs.

    Attributes:
        case_count: The number of cases.
    """

    def __init__(self, file: IO[bytes], name: str, workflow: Workflow, *, has_scorer: bool) -> None:
        self.case_count = 0
        self._file = file
        self._name = name
        self._workflow = workflow
        self._has_scorer = has_scorer
        self._content_hash = sha256()
        self._columns_by_header: dict[str, str] = {}

    def __iter__(self) -> Iterator[Case]:
        """Yield the cases in order. Only one iteration may be in progress."""
        self._file.seek(0)
        return map(_decode_case, self._file)

    @property
    def digest(self) -> str:
        """The hash of all cases."""
        return self._content_hash.hexdigest()

    def add_rows(self, rows: Iterable[Mapping[str, Any]], secrets: Secrets) -> None:
        """Add a case for each of `rows`.

        Raises:
            UsageError: There is no row, a column is unknown, or a row cannot be run or scored.
        """
        occurrence_counts: Counter[bytes] = Counter()
        for index, row in enumerate(rows):
            inputs, expected, answers = secrets.tokenize_secrets(self._parse_row(index, row))
            digest = sha256(to_sorted_json([inputs, answers])).digest()[:6]
            key = digest.hex() + (f"+{count}" if (count := occurrence_counts[digest]) else "")
            occurrence_counts[digest] += 1
            line = to_json(Case(index, key, inputs, expected, answers)) + b"\n"
            self._file.write(line)
            self._content_hash.update(line)
            self.case_count += 1
        if not self.case_count:
            raise self._build_error("there are no cases. Add a row below the header.")

    def _parse_row(self, index: int, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the inputs, the expected values and the answers of `row`. An empty cell gives none of them."""
        inputs, expected, answers = {}, {}, {}
        for column, cell in self._iter_cells(index, row):
            is_empty = cell is None or (isinstance(cell, str) and not cell.strip())
            if declaration := self._workflow.inputs.get(column):
                if not is_empty or _needs_empty_text(declaration):
                    inputs[column] = _parse_input_cell("" if cell is None else cell, declaration)
            elif not is_empty and column.startswith(_EXPECTED_PREFIX):
                expected[column.removeprefix(_EXPECTED_PREFIX)] = cell
            elif not is_empty:
                answers[column.removeprefix(_ANSWER_PREFIX)] = cell
        if not (expected or self._has_scorer):
            output = next(iter(self._workflow.outputs), "NAME")
            message = f"case {index} has nothing to be scored by. Give it an `expected.{output}`, or give a scorer."
            raise self._build_error(message)
        try:
            bind_inputs(self._workflow, inputs, usage="in a column named `{name}`")
        except UsageError as error:
            raise self._build_error(f"in case {index}, {error.message}") from None
        return [inputs, expected, answers]

    def _iter_cells(self, index: int, row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Yield each column with its cell. In JSON, `expected` and `answers` may also be objects."""
        try:
            cells = msgspec.json.decode(to_json(dict(row)))
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise self._build_error(f"case {index} must be a dict of JSON values: {error}.") from None
        for prefix in (_EXPECTED_PREFIX, _ANSWER_PREFIX):
            if isinstance(cells.get(group := prefix.removesuffix(".")), dict) and group not in self._workflow.inputs:
                cells |= {prefix + name: cell for name, cell in cells.pop(group).items()}
        for header, cell in cells.items():
            if header not in self._columns_by_header:
                column = self._columns_by_header[header] = self._correct_case(header, cells)
                self._check_column(column)
            yield self._columns_by_header[header], cell

    def _list_declared_columns(self) -> list[str]:
        return [*self._workflow.inputs, *(_EXPECTED_PREFIX + name for name in self._workflow.outputs)]

    def _correct_case(self, header: str, headers: Container[str]) -> str:
        """Return the only declared column that equals `header` apart from case and is not in `headers`, or `header`."""
        matches = [column for column in self._list_declared_columns() if column.casefold() == header.casefold()]
        return matches[0] if len(matches) == 1 and matches[0] not in headers else header

    def _check_column(self, column: str) -> None:
        workflow = self._workflow
        if column.startswith(_ANSWER_PREFIX):
            if error := find_address_error(workflow, column.removeprefix(_ANSWER_PREFIX)):
                raise self._build_error(f"in the column `{column}`, {error}{'' if error.endswith('?') else '.'}")
            return
        is_expected = column.startswith(_EXPECTED_PREFIX) and (
            self._has_scorer or column.split(".")[1] in workflow.outputs
        )
        if not is_expected and column not in workflow.inputs:
            valid_columns = self._list_declared_columns()
            raise self._build_error(
                f"the column `{column}` names no input or output of `{workflow.name}`."
                f"{format_suggestion(column, valid_columns)} "
                f"Rename or remove it. The columns can be: {', '.join([*valid_columns, 'answers.TASK'])}."
            )

    def _build_error(self, message: str) -> UsageError:
        return UsageError("NIKA-EVAL-001", f"{self._name}: {message}")


def _needs_empty_text(declaration: Input) -> bool:
    """Return whether an empty cell means empty text, because the input takes text and has no other value."""
    takes_text = declaration.type is None or find_type_mismatch("", declaration.type) is None
    return declaration.required and declaration.default is None and takes_text


def _parse_input_cell(cell: Any, declaration: Input) -> Any:
    """Return the first reading of `cell` that fits the input: a workbook has numbers for text, and CSV has `TRUE`."""
    if isinstance(cell, str):
        candidates = [parse_input_text(cell, declaration), parse_boolean_cell(cell)]
    else:
        candidates = [cell, format_as_text(cell)] if isinstance(cell, int | float) else [cell]
    input_type = declaration.type
    fitting = (value for value in candidates if input_type is None or find_type_mismatch(value, input_type) is None)
    return next(fitting, candidates[0])
