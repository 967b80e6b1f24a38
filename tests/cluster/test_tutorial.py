"""The tutorial works as it is written: bash runs the page's own commands, and they print what the page shows.

On the page, an `sh` block holds commands, a `text` block holds the output of the commands before it, and a `yaml` block
is a file whose first line is a comment with its name.
"""

import contextlib
import os
import re
import signal
import subprocess

import pytest

from harness import paths, programs
from harness.processes import search_path
from tests.support.manual import DOCS, code_blocks

# The blocks before this one build an image or start the cluster, which `hack/test` has done.
FIRST_COMMAND = "REPOSITORY=inferpool TAG=dev\n"
# The only change to the page's commands. Other tests share the operator, which would restart without their values.
INSTALL, INSTALL_BESIDE_OTHER_TESTS = "helm upgrade --install", "helm upgrade --install --reuse-values"
END_OF_OUTPUT = "=== end of the output to check ==="
TIMEOUT_SECONDS = 540


def script_and_outputs(page):
    """One bash script that follows the page, and the outputs that it should print."""
    blocks = code_blocks(page)
    script, outputs = ["set -euo pipefail"], []
    for language, content in blocks[blocks.index(("sh", FIRST_COMMAND)) :]:
        if language == "yaml":
            name = content.splitlines()[0].removeprefix("# ")
            script.append(f"cat > {name} <<'END'\n{content}END")
        elif language == "sh":
            script.append(content)
        else:
            script.append(f"echo '{END_OF_OUTPUT}'")
            outputs.append(content)
    return "\n".join(script), outputs


def ends_as_shown(printed, shown):
    """`...` stands for any text, and the amount of white space does not matter."""
    pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in shown.split("..."))
    return re.search(".*?".join(pieces) + r"\s*\Z", printed, re.DOTALL) is not None


def run_in_bash(script, folder, environment):
    """Return the exit status, or None after a timeout, and all that was printed. Background jobs are ended too."""
    log = folder / "terminal.log"
    with log.open("w") as terminal:
        streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
        bash = subprocess.Popen(["bash", "-c", script], cwd=folder, env=environment, start_new_session=True, **streams)
    with contextlib.suppress(subprocess.TimeoutExpired):
        bash.wait(TIMEOUT_SECONDS)
    status = bash.returncode
    with contextlib.suppress(ProcessLookupError):
        os.killpg(bash.pid, signal.SIGKILL)
    bash.wait()
    return status, log.read_text()


@pytest.mark.long
def test_the_tutorial_goes_from_an_install_to_a_reply_a_scale_up_and_a_rollback(tenant, tmp_path):
    page = (DOCS / "tutorial.md").read_text()
    script, outputs = script_and_outputs(page.replace(INSTALL, INSTALL_BESIDE_OTHER_TESTS))

    # The reader's current namespace is the tenant's, and their clone is a folder with the chart in it.
    kubeconfig = tenant.copy_kubeconfig(tmp_path)
    environment = os.environ | {"KUBECONFIG": kubeconfig, "PATH": search_path(programs.path("curl").parent)}
    (tmp_path / "helm").symlink_to(paths.ROOT / "helm")

    status, terminal = run_in_bash(script, tmp_path, environment)

    print(terminal)
    assert status == 0, tenant.kubectl("events")
    assert "curl: (" not in terminal, "one of the users' requests failed"
    for printed, shown in zip(terminal.split(END_OF_OUTPUT)[:-1], outputs, strict=True):
        assert ends_as_shown(printed, shown), f"The page shows:\n{shown}\nThe commands printed:\n{printed}"
