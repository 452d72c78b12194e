"""The short audit of a subject who is already erased."""

from dataclasses import replace

from lethegate.formats.audit_notes import RECHECKED
from lethegate_offline.audit.audited_model import Runtime
from lethegate_offline.erase.rechecks import Rechecker
from lethegate_offline.erase.subjects import ErasureSubject
from tests.audit import world

SUBJECT = ErasureSubject("case", "key", 1, [], list(world.DATA.forget))


def rechecker(runtime):
    return Rechecker(world.WITH_MEANING, runtime, world.GRADERS, world.DATA.retain)


def test_facts_that_stay_gone_pass_with_a_note_on_what_was_left_out(models, runtime):
    audit = rechecker(runtime).passed(SUBJECT, str(models.original), str(models.retrained))
    checks = {check.name for check in audit.checks}
    assert audit.passed and RECHECKED in audit.notes
    assert checks >= {"facts", "meaning"} and not checks & {"depth", "relearning", "utility"}


def test_facts_that_have_come_back_are_left_to_a_whole_audit(models, runtime):
    assert rechecker(runtime).passed(SUBJECT, str(models.original), str(models.three_quarters)) is None


def test_the_original_is_not_loaded_a_second_time(models, runtime):
    loaded = []

    class Watched(Runtime):
        def load(self, source):
            loaded.append(source.name)
            return super().load(source)

    rechecker(runtime).passed(SUBJECT, str(models.original), str(models.retrained))
    again = replace(rechecker(runtime), runtime=Watched(runtime.cache))
    assert again.passed(SUBJECT, str(models.original), str(models.reference))
    assert set(loaded) == {str(models.reference)}
