"""Follows the fits that a command has started."""

import argparse

from lethegate.cli import detector_output
from lethegate.cli.terminal import note, print_json
from lethegate.client import AdminClient, AdminError
from lethegate.formats.admin import Detector


def finish(client: AdminClient, accepted: Detector, args: argparse.Namespace) -> int:
    """Prints the detector once its fit has ended, and gives the exit status."""
    (detector,) = followed(client, [accepted], args)
    (print_json if args.json else detector_output.print_detector)(detector)
    return outcome([detector])


def followed(client: AdminClient, accepted: list[Detector], args: argparse.Namespace) -> list[Detector]:
    if args.no_wait:
        return accepted
    try:
        with detector_output.fit_progress(len(accepted)) as on_progress:
            detectors = [client.wait_for_fit(detector, on_progress) for detector in accepted]
    except KeyboardInterrupt:
        note("The fit goes on in the server. Follow it with `lethegate detector show`.")
        raise
    # A new head can cost the others some recall.
    for warning in client.get_policy().warnings:
        if len(detectors) > 1 or warning not in detectors[0].warnings:
            note(f"warning: {warning}")
    return detectors


def outcome(detectors: list[Detector]) -> int:
    if failure := detector_output.failure(detectors):
        raise AdminError(failure)
    return 0
