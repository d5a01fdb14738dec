import random

from app.fleet.device import Device, DeviceType
from app.fleet.snapshot import Fleet


def test_an_order_stays_right_as_devices_come_change_and_go():
    rng = random.Random(0)
    snapshots = [Fleet()]
    for version in range(1, 100):
        names = [f"d{rng.randrange(30)}" for _ in range(rng.randrange(4))]
        changes = {x: rng.choice([None, *[Device(x, DeviceType.CPU, host=rng.choice("abc"))] * 3]) for x in names}
        snapshots.append(snapshots[-1].updated(changes, version))
        fleet = rng.choice(snapshots[-3:])
        ordered = [fleet[slot] for slot in fleet.order("host", lambda device: device.host)]
        assert ordered == sorted(filter(None, fleet.devices), key=lambda device: (device.host, device.name))
