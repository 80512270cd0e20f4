"""`agent`: a tool-calling loop, bounded by its list of tools, its turn and token limits, and its answer's schema.

Invariant: results are committed after each tool call and with an accepted answer, and never after a turn that was
corrected or rejected. So a retry or a resume repeats no tool call, and asks again for what was unusable.
"""

from collections import Counter
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nika.engine.budget import Account
from nika.engine.calls.conversation import Conversation, ConversationLimits
from nika.engine.calls.live_call import TokenBudget
from nika.engine.context import Scope, UnitContext
from nika.engine.verbs import agent_corrections, answers, settings
from nika.engine.verbs.agent_corrections import Correction
from nika.engine.verbs.agent_tool_calls import build_failure_message, require_granted_tool, run_tool_call
from nika.engine.verbs.agent_tools import (
    DONE_TOOL,
    build_tool_definitions,
    is_tool_call_as_text,
    parse_done_arguments,
    record_tool_definitions,
)
from nika.errors import NikaError
from nika.language.model import (
    DEFAULT_MAX_RESULT_CHARACTERS,
    DEFAULT_MAX_TURNS,
    MAX_SCHEMA_REPAIRS,
    Agent,
    Budget,
    Schema,
)
from nika.language.values import to_json
from nika.models.messages import Message, Reply, Request, ToolCall, ToolDefinition
from nika.models.response_text import strip_reasoning
from nika.trace.events import AgentReprompted, AgentTurnStarted, ToolInvoked
from nika.trace.spend import ZERO_SPEND
from nika.trace.unit_key import AccountKey, AccountScope

_EMPTY_TURN_TEXT = "(no answer)"  # providers refuse an empty message, and some a user message after a tool result
# With a schema, the answer is requested in a constrained turn after this many of either kind:
_MAX_ANSWERLESS_TURNS = 2  # since the latest tool call; any rejected `nika:done` counts as one
_MAX_REJECTED_RESULTS = 3  # of `nika:done`, in all


class _FinalAnswer(Struct, frozen=True):
    value: Any


async def run_agent(context: UnitContext, verb: Agent, scope: Scope) -> Any:
    """Run the agent until it gives a final answer, and return that answer.

    Raises:
        NikaError: The agent reaches a limit, calls a tool that it was not given, or cannot match its schema.
    """
    schema = settings.get_answer_schema(context, verb)
    tools = await build_tool_definitions(context, verb, schema)
    system_prompt = _build_system_prompt(verb, scope, schema, tools)
    system_messages = [Message("system", system_prompt)] if system_prompt else []
    routes = settings.render_routes(context, verb, scope)
    thinking, thinking_budget = settings.render_thinking(verb, scope)
    request = Request(
        model=routes.entries[0].model,
        messages=(*system_messages, Message("user", settings.render_text(verb.prompt, scope))),
        tools=tools,
        schema=None if tools else schema,  # a forced format would prevent tool calls
        temperature=settings.render_temperature(verb, scope),
        thinking=thinking,
        thinking_budget=thinking_budget,
        seed=context.task.workflow.definition.seed,
    )
    limits = _render_limits(context, verb, scope, request)
    max_turns = settings.render_positive_integer("max_turns", verb.max_turns, scope)
    record_tool_definitions(context, tools, schema, verb.commands)
    loop = _AgentLoop(context, verb, request, schema, Conversation(context, routes, limits))
    for turn_number in range(1, (max_turns or DEFAULT_MAX_TURNS) + 1):
        if final_answer := await loop.run_turn(turn_number):
            context.calls.commit_results()
            return final_answer.value
    if loop.schema_error:
        raise loop.schema_error
    limit = f"`max_turns: {max_turns}`" if max_turns else f"the default `max_turns` of {DEFAULT_MAX_TURNS}"
    raise NikaError(
        "NIKA-AGENT-001",
        f"the agent reached {limit} without finishing. Raise it and resume to go on.",
        details={"partial_output": loop.last_text, "blame": "by-the-caller" if max_turns else "by-the-contract"},
    )


def _build_system_prompt(verb: Agent, scope: Scope, schema: Schema | None, tools: tuple[ToolDefinition, ...]) -> str:
    sections = [settings.render_text(verb.system, scope)]
    if verb.skills:
        sections.append("## Skills")
        sections += (f"### {skill.name}\n\n{skill.description}\n\n{skill.body.strip()}" for skill in verb.skills)
    if schema and tools and not any(tool.name == DONE_TOOL for tool in tools):
        sections.append(f"When you have finished, answer with only JSON that fits: {to_json(schema).decode()}")
    return "\n\n".join(filter(None, sections))


def _render_limits(context: UnitContext, verb: Agent, scope: Scope, request: Request) -> ConversationLimits:
    max_tokens_total = settings.render_positive_integer("max_tokens_total", verb.max_tokens_total, scope)
    max_characters = settings.render_positive_integer("max_result_characters", verb.max_result_characters, scope)
    return ConversationLimits(
        max_tokens=settings.render_positive_integer("max_tokens", verb.max_tokens, scope),
        context_tokens=settings.render_positive_integer("context_tokens", verb.context_tokens, scope),
        max_result_characters=max_characters or DEFAULT_MAX_RESULT_CHARACTERS,
        token_budget=_get_token_budget(context, request, max_tokens_total) if max_tokens_total else None,
    )


def _get_token_budget(context: UnitContext, request: Request, max_tokens_total: int) -> TokenBudget:
    """Return the one account that the same agent with the same prompt has through all its retries and resumes."""
    identity = context.run.secrets.tokenize_for_hash([request.model, *(message.text for message in request.messages)])
    request_digest = sha256(context.task.calls.salt + to_json(identity)).hexdigest()[:12]
    key = AccountKey(AccountScope.AGENT, context.unit.key, request_digest)
    spent = context.run.checkpoint.spend.get(key, ZERO_SPEND)
    account = Account("`max_tokens_total`", Budget(tokens=max_tokens_total), spent, "NIKA-AGENT-002")
    return TokenBudget(key, context.agent_accounts.setdefault(key, account))


class _AgentLoop:
    """The state of one attempt of an agent."""

    def __init__(
        self, context: UnitContext, verb: Agent, request: Request, schema: Schema | None, conversation: Conversation
    ) -> None:
        self.context, self.verb, self.request, self.schema = context, verb, request, schema
        self.conversation = conversation
        self.tool_names = {tool.name for tool in request.tools}
        self.goal = request.messages[-1].text
        self.unsent_messages: list[Message] = list(request.messages)
        self.last_text = ""
        self.repairs_left = MAX_SCHEMA_REPAIRS
        self.correction_counts: Counter[str] = Counter()  # by reason, since the latest tool call
        self.answerless_turn_count = self.rejected_result_count = 0
        self.has_tool_result = False
        self.schema_error: NikaError | None = None  # set if the latest turn's answer did not match the schema

    async def run_turn(self, turn_number: int) -> _FinalAnswer | None:
        """Call the model once and run the tools that it asks for. Return the final answer, if it gave one."""
        context = self.context
        reply = await self._request_reply(turn_number)
        if reply is None:  # the turn wrote a summary of the history
            if not (self.schema_error or self.correction_counts):
                context.calls.commit_results()
            return None
        is_replayed = context.calls.is_replaying
        text = strip_reasoning(reply.text)
        self.last_text, self.schema_error = text or self.last_text, None
        final_answer = await self._handle_tool_calls(reply, text) if reply.calls else self._handle_text(reply, text)
        if final_answer is None and not is_replayed and context.supervisor:
            await context.supervisor.on_turn_ended(turn_number, self.goal, text)
        return final_answer

    async def _request_reply(self, turn_number: int) -> Reply | None:
        context = self.context
        request = replace(self.request, messages=tuple(self.unsent_messages))
        self.unsent_messages = []
        if not context.calls.has_next_record:
            started = AgentTurnStarted(context.unit, turn=turn_number)
            if token_budget := self.conversation.limits.token_budget:
                account = token_budget.account
                started = replace(started, spent_tokens=account.tokens, max_tokens_total=account.budget.tokens)
            context.run.journal.append(started)
        try:
            return await self.conversation.request_reply(request)
        except NikaError as error:
            if error.category == "budget_error":
                error.details["partial_output"] = self.last_text
            raise

    def _queue_reply(self, reply: Reply, text: str, calls: tuple[ToolCall, ...] = ()) -> None:
        text = text if calls or text.strip() else _EMPTY_TURN_TEXT
        self.unsent_messages.append(Message("assistant", text, calls=calls, provider_metadata=reply.provider_metadata))

    def _queue_prompt(self, reason: str, prompt: str) -> None:
        if not self.context.calls.is_replaying:
            self.context.run.journal.append(AgentReprompted(self.context.unit, reason=reason))
        self.unsent_messages.append(Message("user", prompt))

    def _queue_constrained_turn(self, reason: str, prompt: str) -> None:
        """Make the next turn one that has no tools, and whose text the provider constrains to the schema."""
        self._queue_prompt(reason, prompt)
        self.request = replace(self.request, tools=(), schema=self.schema)

    # Replies without tool calls

    def _handle_text(self, reply: Reply, text: str) -> _FinalAnswer | None:
        """Return a reply without tool calls as the final answer, or queue a correction."""
        model = self.conversation.author
        if correction := self._find_correction(reply, text, model):
            self._queue_reply(reply, text)
            self._queue_correction(correction)
            return None
        answers.get_answer_text(reply, model)
        if self.schema is not None:
            return self._handle_structured_answer(reply, text, self.schema)
        if reply.finish == "length":
            raise answers.build_truncation_error(reply, model)
        return _FinalAnswer(text)

    def _find_correction(self, reply: Reply, text: str, model: str) -> Correction | None:
        if reply.finish == "malformed_call":
            return agent_corrections.correct_rejected_call(reply, model)
        tools = self.request.tools
        if tools and is_tool_call_as_text(text, self.tool_names, self._matches_schema):
            return agent_corrections.correct_call_as_text(text, model)
        if reply.has_original_rules or reply.finish == "length":  # at the output limit, another turn would end alike
            return None
        if text.strip() in ("", _EMPTY_TURN_TEXT):  # a small model copies the placeholder from its history
            return agent_corrections.correct_empty_turn(reply, model, tools, self.has_tool_result)
        if tools and DONE_TOOL in self.tool_names and not self._matches_schema(reply.text):
            return agent_corrections.correct_text_without_done(text, model)
        return None

    def _queue_correction(self, correction: Correction) -> None:
        """Queue the response to an unusable turn, or raise its error if that response has not helped."""
        self.correction_counts[correction.reason] += 1
        self.answerless_turn_count += correction.may_be_finished
        can_constrain = correction.may_be_finished and self.schema is not None and self.request.tools
        if can_constrain and self.answerless_turn_count >= _MAX_ANSWERLESS_TURNS:
            self._queue_constrained_turn(correction.reason, agent_corrections.CONSTRAINED_ANSWER_PROMPT)
        elif self.correction_counts[correction.reason] > correction.max_repeats:
            raise correction.error
        else:
            self._queue_prompt(correction.reason, correction.prompt)

    def _matches_schema(self, text: str) -> bool:
        try:
            return self.schema is not None and answers.parse_answer(text, self.schema) is not None
        except answers.SchemaMismatchError:
            return False

    def _handle_structured_answer(self, reply: Reply, text: str, schema: Schema) -> _FinalAnswer | None:
        """Return the value in `reply`, or ask for a repair, which is constrained by `schema` and has no tools."""
        try:
            return _FinalAnswer(answers.parse_answer(reply.text, schema))
        except answers.SchemaMismatchError as mismatch:
            self.schema_error = answers.build_schema_error(mismatch, reply)
            if not self.repairs_left:
                raise self.schema_error from None
            self._queue_reply(reply, text)
            self._queue_constrained_turn("the answer misses the schema", answers.build_repair_prompt(mismatch))
        self.repairs_left -= 1
        return None

    # Replies with tool calls

    async def _handle_tool_calls(self, reply: Reply, text: str) -> _FinalAnswer | None:
        """Run the reply's tool calls, `nika:done` last, and queue their results."""
        self.correction_counts.clear()
        self.answerless_turn_count = min(self.rejected_result_count, 1)
        for call in reply.calls:
            require_granted_tool(self.context, self.verb, call.name, self.tool_names)
        parsed_calls = tuple(call for call in reply.calls if call.args is not None)
        unparsed_names = [call.name for call in reply.calls if call.args is None]
        self._queue_reply(reply, text, parsed_calls)
        results = [
            await run_tool_call(self.context, self.verb, call) for call in parsed_calls if call.name != DONE_TOOL
        ]
        self.unsent_messages += results
        self.has_tool_result |= any(not result.failed for result in results)
        has_failed_call = bool(unparsed_names) or any(result.failed for result in results)
        for call in parsed_calls:
            if call.name == DONE_TOOL and (final_answer := self._handle_done(call, reply, has_failed_call)):
                return final_answer
        if unparsed_names:
            self._queue_prompt("broken tool arguments", agent_corrections.build_arguments_prompt(unparsed_names))
        elif self.schema_error and not reply.has_original_rules:
            self.answerless_turn_count = 1
            self.rejected_result_count += 1
            if self.rejected_result_count >= _MAX_REJECTED_RESULTS:
                self._queue_constrained_turn(
                    "the answer misses the schema", agent_corrections.CONSTRAINED_ANSWER_PROMPT
                )
        return None

    def _handle_done(self, call: ToolCall, reply: Reply, has_failed_call: bool) -> _FinalAnswer | None:
        """Return the answer in a call of `nika:done`, or queue the reason why the agent is not finished."""
        if has_failed_call:
            reason = "another call in this turn failed, so look at that first"
        else:
            if not self.context.calls.is_replaying:
                self.context.run.journal.append(ToolInvoked(self.context.unit, tool=DONE_TOOL))
            try:
                value = parse_done_arguments(
                    call.args or {}, self.schema, self.last_text, can_fix_wrapper=not reply.has_original_rules
                )
                return _FinalAnswer(value)
            except answers.SchemaMismatchError as mismatch:
                reason, self.schema_error = str(mismatch), answers.build_schema_error(mismatch, reply)
        self.unsent_messages.append(build_failure_message(call, f"Not finished: {reason}."))
        return None
