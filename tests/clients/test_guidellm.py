"""guidellm benchmarks met-serve with no failed request."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import CHAT, TEXT

REQUESTS, OUTPUT_TOKENS = 12, 16


@pytest.mark.parametrize("route", [CHAT, TEXT])
def test_every_request_succeeds(server, route, tmp_path):
    options = {
        "backend": f"kind=openai_http,target={server.url},request_format={route}",
        "profile": "kind=concurrent,streams=4",
        "constraint": f"kind=max_requests,count={REQUESTS}",
        "data": f"kind=synthetic_text,prompt_tokens=48,output_tokens={OUTPUT_TOKENS}",
        "output": "kind=json,path=report.json",
    }
    command = [Path(sys.executable).with_name("guidellm"), "run", "--disable-progress"]
    command += [f"--{name}={value}" for name, value in options.items()]
    subprocess.run(command, cwd=tmp_path, check=True)
    (benchmark,) = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert totals == dict(successful=REQUESTS, errored=0, incomplete=0, total=REQUESTS)
    lengths = [request["output_tokens"] for request in benchmark["requests"]["successful"]]
    assert lengths == REQUESTS * [OUTPUT_TOKENS]
