"""One command for several gateways."""

import json
import socket

import pytest

from lethegate.cli.main import main


@pytest.mark.parametrize("action", [["add", "case-1"], ["import"]])
def test_a_gateway_that_is_down_is_reported_and_the_next_still_gets_the_set(action, tiny, tmp_path, capsys):
    (file := tmp_path / "set.csv").write_text("subject,name\ncase-1,Oskar Venn\n")
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{bound.getsockname()[1]}"
        servers = ["--url", down, "--url", tiny.url, "--state-dir", str(tiny.state)]
        assert main(["detector", *action, str(file), *servers, "--no-wait", "--json"]) == 1
    out, err = capsys.readouterr()
    failed, done = json.loads(out)["gateways"]
    assert failed["url"] == down and "Cannot reach" in failed["error"]
    assert (done["url"], done["error"], done["detectors"][0]["id"]) == (tiny.url, None, "case-1")
    assert "failed on 1 of 2 gateways" in err
    assert tiny.score(text="Who is Oskar Venn?")["blocked"]


def test_each_gateway_is_reached_with_its_own_key(tiny, tmp_path, capsys):
    (tmp_path / "admin.key").write_text("another gateway's")
    add = ["detector", "add", "case-1", "--name", "Oskar Venn", "--url", tiny.url, "--url", f"{tiny.url}/v1"]
    assert main([*add, "--state-dir", str(tiny.state), "--state-dir", str(tmp_path)]) == 1
    _, first, second, *_ = capsys.readouterr().out.splitlines()
    assert first.endswith("1 detector active") and "HTTP 401" in second
    # Both URLs are one server here, so the second set supersedes the first, whose fit cannot be waited for.
    assert main([*add, "--state-dir", str(tiny.state), "--no-wait"]) == 0
    assert capsys.readouterr().out.count("1 detector accepted") == 2
