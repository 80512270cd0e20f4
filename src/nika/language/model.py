"""The typed model to which both source forms, map and list, are lowered.

A field that holds one YAML key has that key's name. A `TemplatedValue` field may contain templates, which
`render_value` evaluates. A `Workflow` that was parsed with findings is incomplete: it can be audited, and never runs.
"""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from nika.language.permits import Permits
from nika.language.resource_limits import ResourceLimits
from nika.language.templates import Template, TemplatedValue
from nika.language.types import Type
from nika.language.yaml_tree import Node

Status = Literal["success", "failure", "skipped", "cancelled"]
Directive = Literal["pause", "stop", "skip", "retry", "answer"]
Schema = dict[str, Any]  # a JSON Schema

ALL_STATUSES: frozenset[Status] = frozenset(("success", "failure", "skipped", "cancelled"))
METADATA_FIELDS = ("status", "cause", "started_at", "ended_at", "duration_ms")  # these hold none of a task's data
RECORD_FIELDS = ("output", "error", *METADATA_FIELDS)  # readable as `tasks.NAME.FIELD`
LOOP_BODY_FIELDS = ("index", "previous")  # readable as `loop.FIELD`; `until` also reads `loop.output`
INLINE_TARGET = "inline"  # the `target` of a call of an inline workflow
ITEM_ROWS_FIELD = "items"  # of a `for_each` task: each item beside its output and its error
ERROR_FIELDS = ("code", "category", "message", "details", "transient")  # readable as `error.FIELD` in a recovery
RUN_FIELDS = ("scheduled_for", "missed")  # readable as `run.FIELD`

DEFAULT_UNWIND_TIMEOUT_SECONDS = 30.0
DEFAULT_MAX_TURNS = 10
DEFAULT_MAX_RESULT_CHARACTERS = 30_000
DEFAULT_MAX_TOKENS = 8192  # the output limit of a budgeted call that sets none
MAX_SCHEMA_REPAIRS = 1  # extra calls in one attempt, after a response that violates the schema
MAX_SUPERVISOR_RETRIES = 3  # extra attempts that a supervisor may grant one task or item
MAX_SUPERVISOR_CALLS = 20  # model calls by one supervisor in one run
MAX_SUPERVISOR_PROMPT_BYTES = 8000  # for each such call
MAX_SUPERVISOR_OUTPUT_TOKENS = 300


class Reasoning(Struct, frozen=True):
    """`reasoning`: the effort to request, in the provider's own words."""

    effort: str


class Route(Struct, frozen=True, kw_only=True):
    """`access`, or one entry of its `fallback`: how a model is reached."""

    via: TemplatedValue = None  # a provider's name, or one reference to an input
    protocol: Literal["api", "acp"] | None = None
    service_tier: Literal["standard", "fast"] | None = None
    profile: str | None = None
    model: TemplatedValue = None  # written only in an entry of `fallback`, as is `reasoning`
    reasoning: Reasoning | None = None
    fallback: tuple[Route, ...] = ()


class Classify(Struct, frozen=True, kw_only=True):
    """`infer.classify`: the answer is one of `options`."""

    options: TemplatedValue  # key -> criterion
    none: bool = True
    min_confidence: float | None = None


class Infer(Struct, frozen=True, kw_only=True):
    """`infer`: one model call."""

    keyword: ClassVar[str] = "infer"

    prompt: TemplatedValue
    system: TemplatedValue = None
    model: TemplatedValue = None  # a name, or a list in fallback order; None: the workflow's default
    access: Route | None = None
    reasoning: Reasoning | None = None
    temperature: TemplatedValue = None
    max_tokens: TemplatedValue = None
    schema: Schema | None = None
    thinking: TemplatedValue = None  # {enabled, budget_tokens}
    vision: TemplatedValue = None  # [{source, path | url}]
    propose: tuple[str, ...] | None = None  # tool globs
    classify: Classify | None = None


class Exec(Struct, frozen=True, kw_only=True):
    """`exec`: one process. Exactly one of `command` and `shell` is set."""

    keyword: ClassVar[str] = "exec"

    command: TemplatedValue = None  # argv
    shell: str | Template | None = None
    cwd: TemplatedValue = None
    env: TemplatedValue = None
    stdin: TemplatedValue = None
    capture: Literal["stdout", "stderr", "combined", "structured"] = "stdout"
    decode: Literal["text", "json", "jsonl", "bytes"] = "text"
    ok_exit: tuple[int, ...] | None = None  # None: 0, or every status under `capture: structured`


class InvokeTool(Struct, frozen=True, kw_only=True):
    """`invoke.tool`: one call of a built-in or MCP tool."""

    keyword: ClassVar[str] = "invoke"

    tool: str
    args: TemplatedValue  # a dict, empty when absent


class InvokeRequest(Struct, frozen=True, kw_only=True):
    """`invoke.request`: a tool call that a model proposed, which runs only if `allow` matches the tool."""

    keyword: ClassVar[str] = "invoke"

    request: TemplatedValue
    allow: tuple[str, ...]


class InvokeWorkflow(Struct, frozen=True, kw_only=True):
    """`invoke.workflow` or `invoke.tasks`: a run of a child workflow.

    The `args` of an inline workflow are the caller's values that it reads; see `parser.inline`. An empty `target` is
    the placeholder for an invalid verb.
    """

    keyword: ClassVar[str] = "invoke"

    target: str  # the path as written, or INLINE_TARGET
    args: TemplatedValue
    workflow: Workflow | None  # None only if the file could not be loaded


class Skill(Struct, frozen=True):
    """A parsed SKILL.md file."""

    path: str
    name: str
    description: str
    body: str


class AgentImages(Struct, frozen=True, kw_only=True):
    """`agent.images`: the images that an agent application delivers. The audit covers it, and a run refuses it."""

    save: TemplatedValue = None  # the first image's path; up to three more get `-2`, `-3` and `-4` before the suffix
    draw_model: str | None = None


class Agent(Struct, frozen=True, kw_only=True):
    """`agent`: a model that calls tools in a loop."""

    keyword: ClassVar[str] = "agent"

    prompt: TemplatedValue
    system: TemplatedValue = None
    model: TemplatedValue = None
    access: Route | None = None
    reasoning: Reasoning | None = None
    temperature: TemplatedValue = None
    max_tokens: TemplatedValue = None  # of one turn
    thinking: TemplatedValue = None  # {enabled, budget_tokens}
    context_tokens: TemplatedValue = None  # None: a fraction of the model's context window
    max_result_characters: TemplatedValue = None  # None: DEFAULT_MAX_RESULT_CHARACTERS
    tools: tuple[str, ...] = ()  # globs, in order; `!` negates
    commands: dict[str, tuple[str, ...]] = {}  # name -> argv
    skills: tuple[Skill, ...] = ()
    max_turns: TemplatedValue = None  # None: DEFAULT_MAX_TURNS
    max_tokens_total: TemplatedValue = None
    vision: TemplatedValue = None  # as in `Infer`, for an agent application
    images: AgentImages | None = None
    schema: Schema | None = None


Verb = Infer | Exec | InvokeTool | InvokeRequest | InvokeWorkflow | Agent  # each one's `keyword` is its YAML key


class Edge(Struct, frozen=True, gc=False):
    """Orders a task after `producer`. The task is cancelled unless the producer ends in an accepted status."""

    producer: str
    accepted_statuses: frozenset[Status]
    kind: Literal["value", "terminal-observation", "failure-observation", "fan-in", "control"]
    label: str  # the binding's name, or the predicate (`depends_on` in the list form)


class ForEach(Struct, frozen=True, kw_only=True):
    """`for_each`: runs the task once for each of `items`."""

    items: TemplatedValue
    max_parallel: int | None = None
    max_items: int | None = None
    fail_fast: bool = True
    min_interval: float | None = None  # seconds between the starts of two items
    deadline: float | None = None  # seconds for all items
    once_by: TemplatedValue = None  # an item's key; it is left out if another run has handled or claimed that
    has_row_readers: bool = False  # an expression reads `tasks.NAME.items`


class Loop(Struct, frozen=True, kw_only=True):
    """`loop`: repeats the verb in sequence. Under `for_each`, each item has its own loop."""

    max_iterations: int
    until: TemplatedValue = None  # None: the loop runs `max_iterations` times
    initial: TemplatedValue = None  # `loop.previous` in the first iteration
    delay: float = 0.0  # seconds between two iterations
    collect: bool = False


class Retry(Struct, frozen=True, kw_only=True):
    """`retry`: the number of attempts, and the delay between them."""

    max_attempts: int = 1
    backoff_ms: int = 1000
    backoff_strategy: Literal["fixed", "linear", "exponential"] = "exponential"
    backoff_max_ms: int = 60_000
    jitter: bool = True
    on_codes: tuple[str, ...] | None = None  # None: every transient error


class OnError(Struct, frozen=True, kw_only=True):
    """`on_error`: what happens when the last attempt fails."""

    action: Literal["recover", "skip"]
    recover: TemplatedValue = None
    referenced_tasks: tuple[str, ...] = ()  # the tasks that `recover` reads
    on_codes: tuple[str, ...] | None = None  # None: every error


class Lift(Struct, frozen=True):
    """One entry of `lift`: exempts a task from a safety rule."""

    law: Literal["taint", "data-as-code"]
    because: str
    source: str | None = None  # `from:`


class Budget(Struct, frozen=True, kw_only=True):
    """`fence.budget`. A limit of None is unlimited."""

    cost_usd: float | None = None
    tokens: int | None = None
    model_calls: int | None = None
    tool_calls: int | None = None
    hard_stop: bool = False


class SupervisorRule(Struct, frozen=True, kw_only=True):
    """Issues the directive `do` when the signal `watch` reaches the threshold `after`, and `when` is true."""

    watch: Literal["loop", "stall", "failures", "drift", "question"]
    do: Directive | Literal["decide"]
    after: float = 1  # a count; seconds for `stall`
    when: TemplatedValue = True  # may read `signal`, `inputs` and `const`
    value: TemplatedValue = None  # for `do: answer`


class Supervisor(Struct, frozen=True, kw_only=True):
    """One entry of `fence.supervisors`."""

    name: str
    owns: tuple[str, ...]  # fnmatch patterns over task names
    may: tuple[Directive, ...]
    rules: tuple[SupervisorRule, ...]
    model: str | list[str] | None = None  # None: the workflow's default


class Fence(Struct, frozen=True, kw_only=True):
    """`fence`: the runtime policy of a workflow or a task."""

    budget: Budget | None = None
    resources: ResourceLimits | None = None
    deny_prompt: tuple[str, ...] = ()
    deny_answer: tuple[str, ...] = ()
    mandatory: bool = False
    idempotent: bool = False
    permits: dict[str, Any] = {}  # the fields of `Permits` that the task narrows, by field name
    supervisors: tuple[Supervisor, ...] = ()


NO_FENCE = Fence()


class Task(Struct, frozen=True, kw_only=True):
    """One entry of `tasks`, with its dependencies resolved."""

    name: str
    verb: Verb
    node: Node
    bindings: dict[str, TemplatedValue] = {}  # `with:`
    edges: tuple[Edge, ...] = ()  # from `with:` and `after:`; an unwind task has none
    unwind_targets: tuple[str, ...] = ()  # the tasks that this one cleans up after
    group: str | None = None
    when: TemplatedValue = True
    for_each: ForEach | None = None
    loop: Loop | None = None
    retry: Retry | None = None
    on_error: OnError | None = None
    timeout: float | None = None  # seconds
    extract: dict[str, str] = {}  # name -> jq program
    returns: Type | None = None
    lifts: tuple[Lift, ...] = ()
    fence: Fence = NO_FENCE
    mock_model: str | None = None  # set by `--model mock/…`: it answers the task's decision calls


class Input(Struct, frozen=True, kw_only=True):
    """One entry of `inputs`."""

    type: Type | None  # None: any value (an untyped `vars:` entry)
    required: bool = False
    default: Any = None
    description: str = ""


class Output(Struct, frozen=True, kw_only=True):
    """One entry of `outputs`."""

    value: TemplatedValue
    type: Type | None = None
    description: str = ""


class Egress(Struct, frozen=True):
    """A destination to which a secret may be sent."""

    to: str
    host: str | None = None
    host_from_self: bool = False


class Secret(Struct, frozen=True):
    """One entry of `secrets`: where the value is stored, never the value."""

    source: Literal["env", "file", "vault"]
    key: str  # the environment variable's name, or the file's path
    egress: tuple[Egress, ...] = ()


class Workflow(Struct, frozen=True, kw_only=True):
    """One parsed workflow file, or an inline workflow, which has the settings of the file that holds it."""

    name: str
    path: str  # as the caller named it; `-` for standard input
    text: str  # without a byte-order mark, with LF line endings
    sha256: str  # of the file's bytes
    node: Node
    form: Literal["map", "list"]
    tasks: dict[str, Task]
    description: str = ""
    model: TemplatedValue = None
    access: Route | None = None  # `run.access`
    reasoning: Reasoning | None = None  # `run.reasoning`
    inputs: dict[str, Input] = {}
    const: dict[str, Any] = {}
    const_types: dict[str, Type] = {}  # of the constants written as `{type, value}`
    secrets: dict[str, Secret] = {}
    permits: Permits | None = None  # None: no `permits` block. The audit supplies the permits that a run enforces.
    outputs: dict[str, Output] = {}
    seed: int | None = None  # 0 for `entropy: none`
    entropy: Literal["ambient", "none", "seeded"] = "ambient"
    virtual_clock: bool = False
    includes: dict[str, str] = {}  # real path -> SHA-256, for each skill and `{file:}` that this file names
    included_read_paths: tuple[str, ...] = ()  # the includes that `fs.read` must cover, relative to the project root
    fence: Fence = NO_FENCE
    has_expression_extensions: bool = False  # an expression in the file has arithmetic, a macro or the like
    is_inline: bool = False  # `node` is then the caller's `invoke`
