from contextlib import closing
from pathlib import Path

import click

from edgekit.cli.command import Command, bundle_argument, print_json
from edgekit.cli.terminal import print_table
from edgekit.errors import InputError


@click.command(cls=Command)
@bundle_argument
@click.option("--device", help="adb://SERIAL. The default is the only phone that is attached.")
def push(bundle: Path, device: str | None, as_json: bool) -> None:
    """Put a bundle on an Android phone, where edgekit's app finds it."""
    from edgekit_agents.devices import DeviceSpec
    from edgekit_agents.devices.android import AndroidDevice
    from edgekit_agents.measuring.measurement import bundle_subject
    from edgekit_agents.transports.adb_server import only_phone

    subject = bundle_subject(bundle)
    spec = DeviceSpec.from_url(device or f"adb://{only_phone()}")
    if not spec.url.lower().startswith(("adb://", "adb+tcp://")):
        raise InputError(f"{spec.url} is not an Android phone. Name one as adb://SERIAL.")
    with closing(AndroidDevice(spec)) as phone:
        folder = phone.put(subject.files, subject.place)
    if as_json:
        print_json({"device": spec.url, "folder": folder})
    else:
        print_table([("Device", spec.url), ("Folder", folder)])
