# A starting point. In audit mode decisions are logged and counted, and no reply changes.
version: 1
mode: audit

rules:
  - name: unknown-tool
    when: "!offered"
    action: deny
    message: There is no tool named {{ quote(name) }}.

  - name: invalid-arguments
    when: offered && !valid
    action: deny
    message: "The call to {{ name }} was not run: {{ problem }}."

examples:
  - name: a tool that was not offered
    tools: &tools
      get_tide: {type: object, required: [port]}
    calls: [{name: get_time}]
    expect: {rules: [unknown-tool]}

  - name: a missing argument
    tools: *tools
    calls: [{name: get_tide}]
    expect: {rules: [invalid-arguments]}
