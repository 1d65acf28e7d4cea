# yaml-language-server: $schema=policy.schema.json
#
# A call to a tool that was not offered, or with arguments that fail its schema, never reaches the client.
# The model is told what was wrong and answers again. If it fails again, the call is denied.
version: 1
mode: enforce

rules:
  - name: unknown-tool
    when: "!offered"
    action: retry
    message: 'There is no tool named {{ quote(name) }}. The tools are: {{ tools.join(", ") }}.'

  - name: invalid-arguments
    when: offered && !valid
    action: retry
    message: "The call to {{ name }} was not run: {{ problem }}."

examples:
  - name: a call that fits passes
    tools: &tools
      get_time: {type: object}
      get_weather:
        type: object
        properties:
          city: {type: string}
          days: {type: array, items: {type: integer}}
        required: [city]
    calls:
      - {name: get_weather, args: {city: Oslo, days: [1, 2]}}
    expect: {rules: [], delivered: [get_weather]}

  - name: an array that came as a string is decoded first
    tools: *tools
    calls:
      - {name: get_weather, args: {city: Oslo, days: "[1, 2]"}}
    expect: {rules: [], delivered: [get_weather]}

  - name: the model learns which tools exist
    tools: *tools
    calls:
      - {name: weather, args: {city: Oslo}}
    expect:
      rules: [unknown-tool]
      delivered: []
      results: ['There is no tool named "weather". The tools are: get_time, get_weather.']

  - name: the model learns which argument is wrong, and the good call waits
    tools: *tools
    calls:
      - {name: get_time}
      - {name: get_weather, args: {city: Oslo, days: [1, two]}}
    expect:
      rules: [invalid-arguments]
      delivered: []
      results:
        - Not run.
        - 'The call to get_weather was not run: days.1: "two" is not of type "integer".'
