"""One valid workflow in each form. Together they use nearly every key."""

MAP_FORM = """\
nika: everything
model: mock/echo
inputs:
  topic: {type: string, default: bees, description: The subject}
const:
  output_directory: ./out
  max_count: {type: integer, value: 3}
secrets:
  token: {source: env, key: TOKEN, egress: [{to: "nika:fetch", host: example.com}]}
permits:
  fs: {read: ["./src/**"], write: ["./out/**"]}
  exec: [echo, pytest]
  tools: ["nika:read", "nika:write"]
  env: [CI]
run: {entropy: {seeded: 7}, clock: virtual}
fence:
  budget: {tokens: 90000, hard_stop: true}
  deny_prompt: ["(?i)password"]
  supervisors:
    dog:
      owns: [mend]
      may: [stop]
      rules: [{watch: loop, after: 3, do: stop}, {watch: stall, after: 2m, do: stop}]
tasks:
  plan:
    group: early
    timeout: 1m30s
    retry: {max_attempts: 2, backoff_strategy: fixed, on_codes: [NIKA-INFER-001]}
    infer:
      prompt: "Plan ${{ inputs.topic }}"
      max_tokens: 50
      temperature: 0.5
      schema: {type: object, properties: {steps: {type: array, items: {type: string}}}}
    extract: {first: ".steps[0]"}
  choose:
    group: early
    infer: {prompt: Choose, max_tokens: 50, propose: ["nika:read"]}
  act:
    with: {actions: "${{ tasks.choose.output.actions }}"}
    for_each: {items: "${{ with.actions }}", max_items: 4, max_parallel: 2, fail_fast: false}
    invoke: {request: "${{ item }}", allow: ["nika:read"]}
    on_error: {skip: true}
  mend:
    after: {plan: success}
    with: {state: "${{ tasks.choose.status }}"}
    when: ${{ with.state == 'success' }}
    fence: {mandatory: true, permits: {fs: {write: []}}}
    agent: {prompt: Mend, tools: ["nika:read"], commands: {test: [pytest, -q]}, max_turns: 2, max_tokens_total: 9000}
  say:
    with: {all: "${{ group.early }}"}
    exec: {command: [echo, 1.10], env: {MODE: quiet}, stdin: "${{ with.all }}"}
    returns: string
    on_error: {recover: "${{ tasks.plan.first }}"}
  tidy:
    after: {say: unwind}
    invoke: {tool: "nika:write", args: {path: "${{ const.output_directory }}/done", content: "${{ tasks.say.status }}"}}
outputs:
  first: ${{ tasks.plan.first }}
  said: {value: "${{ tasks.say.output }}", type: string}
"""

LIST_FORM = """\
# a heading
nika: v1
workflow: older  # its name
description: Greets people
model: mock/echo
vars:
  names: [ann, bo]  # who
  loud: {type: boolean, default: false}
env:
  GREETING: hello
tasks:
  # first
  - id: draft  # the draft
    infer:
      prompt: |
        ${{ env.GREETING }}, in a word. # not a comment
        \\${{ vars.untouched }}
      max_tokens: 5
    output:
      size: length

  - id: maybe
    when: ${{ vars.loud == true }}
    exec: {command: "echo loud"}

  - depends_on:
      - draft  # for its text
      - maybe
    id: greet
    for_each: ${{ vars.names }}
    max_parallel: 1  # in order
    exec:
      command: [echo, "${{ item }}", "${{ tasks.draft.output }}", "${{ 'tasks.draft.size' }}"]
    on_finally:
      # always
      - exec: {command: [echo, "${{ tasks.greet.status }}"]}

  - {id: rescue, depends_on: [greet], when: "${{ tasks.greet.status == 'failure' }}", exec: {command: [echo, oh]}}
outputs:
  said: ${{ tasks.greet.output }}
  to: ${{ vars.names }}
"""
