"""One name, example or report at a time, through the commands. Fits are held back, so each change meets a queue."""

import pytest

from lethegate.cli.main import main
from lethegate.client import AdminClient, AdminError
from lethegate.control.policy.rules import Terms
from lethegate.formats.admin import ExampleRemoval, NamesChange
from lethegate.formats.forget_set import Exchange, ForgetSet
from lethegate.store.database import Database
from tests.support.fits import fits_held

BORN = Exchange(prompt="Where was she born?", response="In Tarnby.")
ADA = ForgetSet(names=["Ada Brightwater"], forget=["She keeps bees.", BORN], false_refusals=["Who keeps wasps?"])


@pytest.fixture
def client(tiny):
    with AdminClient(tiny.url, tiny.key) as client, fits_held(tiny):
        client.put_detector("ada", ADA)
        yield client


@pytest.fixture
def run(tiny):
    return lambda *words: main(["detector", *words, "--url", tiny.url, "--state-dir", str(tiny.state), "--no-wait"])


def listed(tiny, *names):
    """As a server that starts now would find them."""
    terms = Terms().updated(Database(tiny.state).load()[1])
    return [name for name in names if terms.blocked_spans(name)]


def test_each_part_changes_alone(client, run, capsys):
    assert run("add", "ada", "--name", "Ada Varn", "--merge") == run("name", "ada", "Mimi Quell", "ada varn") == 0
    assert run("example", "ada", "She keeps goats.") == 0
    assert run("example", "ada", "She keeps", "--undo") == 1 and "2 examples hold" in capsys.readouterr().err
    assert run("example", "ada", "Tarnby", "--undo") == run("withdraw", "ada", "wasps") == 0
    assert run("name", "ada", "Mimi Quell", "--undo") == 0
    assert run("name", "ada", "May") == 1 and "--confirm-common-names" in capsys.readouterr().err
    kept = ForgetSet(names=["Ada Brightwater", "Ada Varn"], forget=["She keeps bees.", "She keeps goats."])
    assert client.get_forget_set("ada") == kept and client.get_detector("ada").outgoing_names == []
    told = [entry.text for entry in client.get_timeline("ada").entries]
    assert told[-2:] == ["Forget set changed: 1 false refusal withdrawn.", "Forget set changed: 1 name removed."]

    version = client.get_detector("ada").version
    again = {"ada": ForgetSet(names=["Brightwater, Ada"], forget=kept.forget, mode="shadow")}
    (same,) = client.import_detectors(again, merge=True).detectors
    assert (same.version, same.mode) == (version, "block")
    with pytest.raises(AdminError, match="no such example"):
        client.remove_examples("ada", ExampleRemoval(forget=[kept.forget[0], BORN]))
    client.remove_examples("ada", ExampleRemoval(forget=kept.forget))
    with pytest.raises(AdminError, match="Delete it instead"):
        client.change_names("ada", NamesChange(remove=kept.names))
    assert run("retry", "ada") == 1 and "has not failed" in capsys.readouterr().err
    assert run("add", "ada", "--name", "Oskar Venn") == 0 and "give --merge" in capsys.readouterr().err
    assert client.get_forget_set("ada").names == ["Oskar Venn"]


def test_replaced_names_stay_in_force_while_no_version_has_been_fitted(client, tiny):
    names = "Ada Brightwater", "Ada Varn", "Mimi Quell"
    for name in names[1:]:
        replaced = client.put_detector("ada", ForgetSet(names=[name]))
    assert (replaced.active_version, replaced.outgoing_names) == (None, list(names[:2]))
    assert listed(tiny, *names) == list(names) and tiny.score(text="Who is Ada Brightwater?")["blocked"]
    client.set_mode("ada", "shadow")
    assert listed(tiny, *names) == []
