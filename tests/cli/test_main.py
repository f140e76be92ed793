import os
import subprocess
import sys
from pathlib import Path


def test_output_to_a_closed_pipe_gives_no_traceback(tmp_path):
    workflow = tmp_path / "workflow.json"
    workflow.write_text('{"workflow": {"tasks": [{"name": "a", "runtimeInSeconds": 1}]}}')
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("cloudsched"), "inspect", workflow]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
