from pathlib import Path

import yaml
from click.testing import CliRunner

from gateway.cli import main
from gateway.loaders.policies import SHIPPED


def test_each_command_breaks_the_rules_that_it_is_listed_under(tmp_path):
    policy = yaml.safe_load((SHIPPED / "coding-agent.yaml").read_text())
    policy["vars"]["workspace"] = "/workspace/app"
    policy["examples"] = [
        {
            "name": command,
            "calls": [{"name": "Bash", "args": {"command": command}}],
            "expect": {"rules": [] if rules == "none" else rules.split()},
        }
        for rules, commands in yaml.safe_load(Path(__file__).with_name("commands.yaml").read_text()).items()
        for command in commands
    ]
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
    result = CliRunner().invoke(main, ["policy", "test", str(tmp_path / "policy.yaml")])
    assert result.exit_code == 0, result.output
