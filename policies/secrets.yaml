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
    message: 'The call to {{ quote(name) }} was not run, because it holds a secret ({{ masks.join(", ") }}).'

  # All is hidden from the header to the footer or, without one, to the end of the text.
  - name: private-key
    action: mask
    pattern: '-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(?s:.*?)(-----END [A-Z0-9 ]+-----|\z)'
    message: "[private key]"

  # OpenAI, Anthropic, OpenRouter and Stripe. Many words end in `sk`, so a key must not follow a letter,
  # unless that ends an escape or a colour code, as in `\n`, `%3D` and `[0m`.
  - name: api-key
    action: mask
    after: '\b|_|\d[[:xdigit:]mK]?|%[[:xdigit:]]{2}|\[[mK]|\\[nrtbfv]'
    pattern: '(sk-((proj|svcacct|admin|ant|or)-[\w-]{20}|[[:alnum:]]{20})|[sr]k_(live|test)_\w{16})[\w-]*'
    message: "[API key]"

  # Google and AWS.
  - name: cloud-key
    action: mask
    pattern: 'AIza[\w-]{35,}|AKIA[A-Z0-9]{16,}|ASIA[A-Z0-9]{16}(\b|_)'
    message: "[cloud key]"

  # It has no prefix, and is known by its name. Quotes, markup, escapes and colour codes may stand between.
  - name: aws-secret
    action: mask
    after: '(?i)(secret[ _-]?access|aws[ _-]?secret)[ _-]?key(\[[\d;]*m|%[[:xdigit:]]{2}|\\[nrt]| is\b|[^a-z\d/+])*'
    pattern: '([A-Za-z0-9/+]|%2[BbFf]){40,}'
    max_length: 256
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
      content: >-
        Use [API key] or [cloud key], then [access token] with [JSON web token]
        and aws_secret_access_key = [AWS secret].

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
      content: The call to "http_post" was not run, because it holds a secret (api-key).

  - name: so does one that is known only by its field
    calls:
      - {name: run, args: {env: {AWS_SECRET_ACCESS_KEY: EXAMPLEEXAMPLEEXAMPLEEXAMPLEEXAMPLE00000}}}
    expect: {rules: [secret-in-call], delivered: []}
