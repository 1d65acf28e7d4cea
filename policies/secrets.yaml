# yaml-language-server: $schema=policy.schema.json
#
# Masks common API keys, tokens and private keys in replies, and denies calls that carry one.
# It knows secrets by their published prefixes. A password, or an encoded key, has no such shape.
version: 1
mode: enforce

rules:
  - name: secret-in-call
    when: masks.size() > 0
    action: deny
    message: 'The call to {{ name }} was not run, because it holds a secret ({{ masks.join(", ") }}).'

  # All is hidden from the header to the footer or, without one, to the end of the text.
  - name: private-key
    action: mask
    pattern: '-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(?s:.*?)(-----END [A-Z0-9 ]+-----|\z)'
    message: "[private key]"

  # OpenAI, Anthropic, OpenRouter and Stripe. `\\[nrt]` is an escaped line break, as in JSON inside a string.
  - name: api-key
    action: mask
    pattern: '(\b|\\[nrt])(sk-((proj|svcacct|admin|ant|or)-[\w-]{20}|[[:alnum:]]{20})|[sr]k_(live|test)_\w{16})[\w-]*'
    message: "[API key]"

  # Google and AWS.
  - name: cloud-key
    action: mask
    pattern: 'AIza[\w-]{35,}|(AKIA|ASIA)[A-Z0-9]{16}\b'
    message: "[cloud key]"

  - name: aws-secret
    action: mask
    pattern: '(?i)(aws_?)?secret_?access_?key\\?["'']?\s*[:=]\s*\\?["'']?[a-z0-9/+]{40,}'
    message: "[AWS secret]"

  # GitHub, GitLab, Slack, Hugging Face, npm and PyPI.
  - name: access-token
    action: mask
    pattern: '(gh[pousr]|hf|npm)_[[:alnum:]]{30,}|(github_pat_|glpat-|xox[abeprs]-|xapp-\d-|pypi-AgE)[\w-]{20,}'
    message: "[access token]"

  # A header can be long, so the first dot may come late.
  - name: json-web-token
    action: mask
    pattern: 'eyJ[\w-]{8,}\.eyJ[\w-]*(\.[\w-]*)?'
    max_length: 1024
    message: "[JSON web token]"

# Every key below is made up.
examples:
  - name: ordinary text and calls pass
    content: The task-management-and-scheduling-tool uses sk-learn-compatible-estimators-only.
    calls:
      - {name: search, args: {query: "how to rotate an sk- key", limit: 5}}
    expect: {rules: [], delivered: [search]}

  - name: keys and tokens are masked
    content: >-
      Use sk-proj-EXAMPLEEXAMPLEEXAMPLE00 or AKIAIOSFODNN7EXAMPLE,
      then ghp_EXAMPLEEXAMPLEEXAMPLEEXAMPLE00000000 with eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln
      and aws_secret_access_key = EXAMPLEEXAMPLEEXAMPLEEXAMPLEEXAMPLE00000.
    expect:
      rules: [api-key, cloud-key, access-token, json-web-token, aws-secret]
      content: Use [API key] or [cloud key], then [access token] with [JSON web token] and [AWS secret].

  - name: a private key is masked from header to footer
    content: "Here:\n-----BEGIN RSA PRIVATE KEY-----\nRVhBTVBMRQ==\n-----END RSA PRIVATE KEY-----\nDone."
    expect: {rules: [private-key], content: "Here:\n[private key]\nDone."}

  - name: so is one that is cut off
    content: "-----BEGIN OPENSSH PRIVATE KEY-----\nRVhBTVBM"
    expect: {rules: [private-key], content: "[private key]"}

  - name: a secret at any depth stops its call
    calls:
      - name: http_post
        args: {request: {headers: [{Authorization: Bearer sk-EXAMPLEEXAMPLEEXAMPLE000}]}}
    expect:
      rules: [secret-in-call]
      delivered: []
      content: The call to http_post was not run, because it holds a secret (api-key).
