"""Meters and thermometers, on files that are laid out as Linux and Android have them."""

import contextlib
import random
import time
from types import SimpleNamespace

import pynvml
import pytest

from app.backends.interface import Backend, BackendConfig, Hardware, SensorOptions
from app.errors import Invalid
from app.measuring.sensors import instruments
from app.measuring.sensors.choice import Sensors
from app.measuring.sensors.files import LocalFiles, Survey
from app.measuring.sensors.interface import Reading, SensorFault
from app.measuring.sensors.recording import Recording, Window
from app.schemas.measurements import Result
from app.settings import Settings
from tests.support.agents import timed
from tests.support.meters import write


class Device(Backend):
    def __init__(self, type="CPU", product="Test", name="test", **more):
        self.name, self.hardware = name, Hardware(type, product, "1", **more)

    def load(self, graph, numerics):
        raise NotImplementedError


class FilesUnder(LocalFiles):
    def __init__(self, root):
        self.root = str(root)

    def survey(self, *patterns):
        found = super().survey(*(self.root + pattern for pattern in patterns))
        return Survey({path.removeprefix(self.root): text for path, text in found.items()})

    def watch(self, paths, pause_seconds):
        return super().watch([self.root + path for path in paths], 0)


@pytest.fixture
def sys(tmp_path):
    return tmp_path / "sys" / "class"


@pytest.fixture
def sensors(tmp_path):
    return lambda *device, **options: Sensors(Device(*device), SensorOptions(**options), FilesUnder(tmp_path))


def first(readings):
    with contextlib.closing(readings()) as each:
        return next(each)


def rapl(sys, zone, name, uj):
    return write(sys / "powercap" / f"intel-rapl:{zone}", name=name, energy_uj=uj, max_energy_range_uj=10**9)


def test_packages_are_added_up_across_a_wrap_and_their_cores_are_not(sys, sensors):
    zones = [rapl(sys, "0", "package-0", 999_000_000), rapl(sys, "1", "package-1", 0), rapl(sys, "0:0", "core", 0)]
    readings = sensors().meter().readings()
    next(readings)
    for zone, uj in zip(zones, (2_000_000, 4_000_000, 1_000_000), strict=True):
        write(zone, energy_uj=uj)
    assert next(readings) == Reading(7, is_count=True)
    write(zones[1], energy_uj=0)
    with pytest.raises(SensorFault, match="reset"):
        next(readings)


def test_a_processors_counter_does_not_stand_for_a_gpu_or_an_npu(sys, sensors):
    rapl(sys, "0", "package-0", 0)
    assert [sensors(kind).meter() for kind in ("GPU", "ACCELERATOR")] == [None, None]
    assert sensors(meter="none").meter() is None


@pytest.mark.parametrize(
    ("rails", "watts"),
    [
        ({"VDD_IN": 1000, "VDD_CPU_GPU_CV": 300, "VDD_SOC": 200}, 5),
        ({"VDD_GPU_SOC": 1000, "VDD_CPU_CV": 400, "VIN_SYS_5V0": 600}, 10),
    ],
)
def test_a_jetsons_rails_are_counted_once(sys, sensors, rails, watts):
    for at, (label, milliamps) in enumerate(rails.items(), 1):
        files = {f"in{at}_label": label, f"in{at}_input": 5000, f"curr{at}_input": milliamps}
        write(sys / "hwmon" / "hwmon3", name="ina3221", **files)
    meter = sensors("GPU").meter()
    assert (meter.name, first(meter.readings)) == ("hwmon", Reading(watts))
    assert "whole module" in meter.covers


def test_a_card_has_its_own_sensor_unless_there_are_two_of_its_kind(sys, sensors):
    write(sys / "hwmon" / "hwmon0", name="amdgpu", power1_average=35_000_000)
    assert first(sensors("GPU", "AMD Radeon RX 7600").meter().readings) == Reading(35)
    assert sensors("GPU", "Mali-G610").meter() is None
    write(sys / "hwmon" / "hwmon1", name="amdgpu", power1_average=5_000_000)
    assert sensors("GPU", "AMD Radeon RX 7600").meter() is None
    assert first(sensors(meter="/sys/class/hwmon/hwmon*/power1_average").meter().readings) == Reading(40)


@pytest.mark.parametrize(("current", "voltage"), [(-500_000, 4_000_000), (500_000, 4_000_000), (-500, 4000)])
def test_a_battery_is_read_in_any_makers_units(sys, sensors, current, voltage):
    write(sys / "power_supply" / "battery", current_now=current, voltage_now=voltage, status="Discharging")
    assert first(sensors("CPU", "Phone", "adb").meter().readings) == Reading(2)


@pytest.mark.parametrize(("status", "online"), [("Charging", 1), ("Full", 0), ("Not charging", 0), ("Discharging", 1)])
def test_a_phone_that_is_plugged_in_gives_no_power(sys, sensors, status, online):
    write(sys / "power_supply" / "battery", current_now=-500_000, voltage_now=4_000_000, status=status)
    write(sys / "power_supply" / "usb", online=online)
    with pytest.raises(SensorFault, match="Unplug"):
        first(sensors("CPU", "Phone", "adb").meter().readings)


@pytest.mark.parametrize(
    ("printed", "reading"),
    [
        ("4.5 W", Reading(4.5)),
        ("250mW", Reading(0.25)),
        ("connected\\n2 Wh", Reading(7200, True)),
        ("+1e6 µJ", Reading(1, True)),
    ],
)
def test_a_command_prints_power_or_energy(sensors, printed, reading):
    meter = sensors(meter_command=f"printf '{printed}'", meter_covers="the wall plug").meter()
    assert (meter.covers, first(meter.readings)) == ("the wall plug", reading)


@pytest.mark.parametrize("command", ["echo 4.5", "echo secret-key W", "sh -c 'echo secret-key; exit 3'", "echo -1 W"])
def test_a_command_that_gives_no_reading_says_so_and_is_not_quoted(sensors, command):
    with pytest.raises(SensorFault, match="Its command") as raised:
        first(sensors(meter_command=command).meter().readings)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"meter": "/sys/nowhere/energy_uj"}, "no file on this machine"),
        ({"meter": "rapl"}, "auto, none, nvml"),
        ({"meter-command": "./absent"}, "no program"),
        ({"meter": "none", "meter-command": "true"}, "not both"),
        ({"thermometer": "/sys/nowhere/temp"}, "no file"),
        ({"cool-seconds": "soon"}, "whole number"),
    ],
)
def test_a_mistaken_option_is_named(options, words):
    with pytest.raises(Invalid, match=words):
        chosen = Sensors(Device(), BackendConfig.of(Settings(), "numpy", options).sensors)
        chosen.meter()
        chosen.thermometer()


def test_of_two_nvidia_cards_the_one_in_use_is_read(monkeypatch):
    cards = {"0000:01:00.0": SimpleNamespace(mj=1000, c=40), "0000:02:00.0": SimpleNamespace(mj=2000, c=60)}
    for name, function in {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": list(cards.values()).__getitem__,
        "DeviceGetHandleByPciBusId": cards.get,
        "DeviceGetName": lambda _: "NVIDIA L4",
        "DeviceGetTotalEnergyConsumption": lambda card: card.mj,
        "DeviceGetTemperature": lambda card, _: card.c,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    second = Sensors(Device("GPU", "NVIDIA L4", pci_bus_id="0000:02:00.0"), SensorOptions())
    assert (first(second.meter().readings), first(second.thermometer())) == (Reading(2, True), Reading(60))
    assert Sensors(Device("GPU", "NVIDIA L4"), SensorOptions()).meter() is None
    assert first(Sensors(Device(), SensorOptions("nvml:0")).meter().readings) == Reading(1, True)


def test_the_temperature_is_that_of_the_chips_hottest_part(sys, sensors):
    zones = {"cpu-0": 51_000, "gpu-thermal": 63_500, "cpu-hw-trip-0": 95_000, "modem": 80_000, "cv0-cpu": -256_000}
    for at, (kind, temp) in enumerate(zones.items()):
        write(sys / "thermal" / f"thermal_zone{at}", type=kind, temp=temp)
    assert first(sensors().thermometer()).value == 63.5


@pytest.mark.parametrize("seed", range(20))
def test_a_coarse_counter_gives_the_true_power_wherever_the_window_falls(seed):
    rng = random.Random(seed)
    watts, tick, phase = rng.uniform(0.01, 700), rng.uniform(0.05, 1), rng.random()
    recording = Recording(None)
    for step in range(5000):
        moment = step * 0.01
        recording.add(moment, Reading(watts * tick * ((moment + phase) // tick), is_count=True))
    start = rng.uniform(0, 20)
    window = Window(start, start + max(2, 6 * tick) + 2 * tick)
    assert recording.spans(window, 2)
    assert not recording.spans(Window(start, start + 3 * tick), 0)
    assert recording.watts(window) == pytest.approx(watts, rel=0.01)


def test_a_slow_meter_of_power_counts_only_once_it_has_left_its_idle_value():
    recording = Recording(None, stale=2)
    for second, watts in enumerate([2, 2, 2, 9, 9, 9, 9, 9, 9]):
        recording.add(second, Reading(watts))
    assert (recording.spans(Window(0, 6), 2), recording.spans(Window(0, 8), 2)) == (False, True)
    assert recording.watts(Window(0, 8)) == 9


@pytest.fixture
def hurried(monkeypatch):
    for name in ("_LONGEST_IDLE_SECONDS", "_LONGEST_LOOP_SECONDS", "_FALL_SECONDS"):
        monkeypatch.setattr(instruments, name, 0.6)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("energy_uj", 5, "stuck"),
        ("power1_input", 5, "stuck"),
        ("energy_uj", "", "cannot be read"),
        ("energy_uj", "n/a", "'n/a'"),
    ],
)
def test_a_meter_that_fails_leaves_the_time_and_gives_the_reason(tmp_path, hurried, name, text, words):
    path = write(tmp_path, **{name: text}) / name
    at_work = instruments.Instruments(Sensors(Device(), SensorOptions(str(path), thermometer="none")))
    at_work.measure_idle()
    at_work.measure_loop(lambda: time.sleep(0.01))
    result = at_work.added_to(timed(100))
    assert (result.metrics, result.latency.median_us) == ({}, 100)
    assert words in result.meter.problem


def waited(path, coolest_c, seconds, on_look=lambda: None):
    at_work = instruments.Instruments(Sensors(Device(), SensorOptions("none", thermometer=str(path))))
    looks = [on_look() for _ in at_work.wait_until_cool(coolest_c, seconds)]
    return bool(looks), at_work.added_to(Result(status="SUCCEEDED"))


def test_a_hot_device_is_waited_for_until_it_is_near_its_coolest(tmp_path):
    path = write(tmp_path, temp=70_000) / "temp"
    has_waited, result = waited(path, 45, 60, lambda: write(tmp_path, temp=49_000))
    assert (has_waited, result.metrics, result.notes) == (True, {"startC": 49}, [])
    assert not waited(path, 45, 60)[0]


def test_the_wait_ends_at_its_bound_or_once_the_device_gets_no_cooler(tmp_path, hurried):
    path = write(tmp_path, temp=70_000) / "temp"
    assert waited(path, None, 0)[1].notes == ["It started at 70 °C, and had not cooled to 40 °C."]
    assert waited(path, None, 600)[1].metrics == {"startC": 70}
