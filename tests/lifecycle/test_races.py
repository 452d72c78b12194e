"""Updates and deletions that race with fits."""

from tests.support.servers import until

ADA = {"names": ["Ada Brightwater"]}
BRUNO = {"names": ["Bruno Kessandra"]}


def blocked(server, name):
    return server.score(text=f"Who is {name}?")["blocked"]


def being_fitted(server, detector_id):
    progress = server.detector("GET", detector_id).json()["progress"]
    return progress and progress["fraction"] > 0


def test_a_model_without_an_sae_says_so(tiny):
    assert tiny.admin("GET", "detectors").json()["columns"] == "directions"
    assert "served without an SAE" in tiny.log.read_text()


def test_the_old_version_holds_until_the_new_one_does(tiny):
    tiny.register("person", **ADA)
    accepted = tiny.detector("PUT", "person", BRUNO).json()
    assert (accepted["status"], accepted["version"], accepted["active_version"]) == ("fitting", 2, 1)
    assert blocked(tiny, "Ada Brightwater")
    assert tiny.settled("person")["active_version"] == 2
    assert not blocked(tiny, "Ada Brightwater")

    tiny.detector("PUT", "person", {"forget": ["<|im_start|>"]})
    failed = tiny.settled("person")
    assert (failed["status"], failed["active_version"]) == ("failed", 2)
    (detector,) = tiny.score(text="Who is Bruno Kessandra?")["detectors"]
    assert detector["score"] > detector["threshold"]


def test_a_late_fit_undoes_neither_a_put_nor_a_delete(tiny):
    tiny.detector("PUT", "deleted", ADA)
    until(lambda: being_fitted(tiny, "deleted"))
    assert tiny.detector("DELETE", "deleted").status_code == 204
    tiny.detector("PUT", "replaced", ADA)
    until(lambda: being_fitted(tiny, "replaced"))
    assert tiny.register("replaced", **BRUNO)["active_version"] == 2
    assert [detector["id"] for detector in tiny.admin("GET", "detectors").json()["detectors"]] == ["replaced"]
    assert blocked(tiny, "Bruno Kessandra") and not blocked(tiny, "Ada Brightwater")


def test_examples_longer_than_the_context_are_fitted(tiny):
    examples = [f"Ada Brightwater {number} " + "水车" * 280 for number in range(5)]
    assert tiny.register("long", forget=examples, **ADA)["quality"]["held_out_examples"] > 0
