"""What a phone or a board says of itself, in one call."""

import contextlib
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from app.backends.cores import cores_in
from app.backends.cpu_names import name_in
from app.backends.tools.links import CONNECT_SECONDS, RemoteShell
from app.errors import DeviceOffline, Invalid

# A launcher that pip wrote stays the same when its package is upgraded. The last lines find that package.
_QUESTIONS = """exec 2>/dev/null
echo "android=$(getprop ro.build.fingerprint)"
echo "phone=$(getprop ro.product.manufacturer) $(getprop ro.product.model)"
echo "linux=$(. /etc/os-release && echo $PRETTY_NAME $BUILD_ID)"
echo "kernel=$(uname -sr)"
echo "board=$(cat /proc/device-tree/model | tr -d '\\0')"
grep -E '^(model name|CPU implementer|CPU part)' /proc/cpuinfo
echo "architecture=$(uname -m)"
echo "boot=$(cat /proc/sys/kernel/random/boot_id)"
echo "cores=$(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)"
for cpu in /sys/devices/system/cpu/cpu[0-9]*; do
  echo "clock${{cpu##*cpu}}=$(cat $cpu/cpu_capacity || cat $cpu/cpufreq/cpuinfo_max_freq)"
done
echo "taskset=$(command -v taskset)"
echo "hasher=$(command -v sha256sum)"
tool=$(command -v {tool}) && test -x "$tool" && echo "tool=$(sha256sum < "$tool")"
tool=$(readlink -f "$tool")
for trace in {traces}; do grep -qF -e "$trace" "$tool" && echo "holds$trace=yes"; done
records=$(grep -lF "../bin/${{tool##*/}}," "${{tool%/*}}"/../lib*/python*/*-packages/*.dist-info/RECORD)
echo package=$(echo "$records" | sed 's|.*/\\(.*\\)[.]dist-info/RECORD|\\1|')
"""


@dataclass(frozen=True)
class RemoteSystem:
    product: str
    # Of the operating system, which holds the drivers.
    build: str
    tool_digest: str
    # The Python package that installed the tool, with its version.
    package: str | None
    boot_id: str | None
    # Those that a login may use. Empty if it does not tell.
    cores: set[int]
    # In any one unit. Empty unless every core has one.
    clock_by_core: Mapping[int, int]
    has_taskset: bool
    # Those of the texts that were asked for which the tool's file holds.
    traces: set[str]


def describe(link: RemoteShell, tool: str, traces: Collection[str]) -> RemoteSystem:
    """Asks a device what it is. It may run Android or Linux, however it is reached."""
    ended = link.shell(_QUESTIONS.format(tool=shlex.quote(tool), traces=shlex.join(traces)), 3 * CONNECT_SECONDS)
    if ended.status is None:
        raise DeviceOffline(f"{link.target} has stopped answering.")
    pairs = (line.partition("=") for line in ended.output.splitlines())
    answers = {key: value.strip() for key, _, value in pairs if value.strip()}
    if "hasher" not in answers:
        raise Invalid(f"{link.target} has no sha256sum. Install coreutils or BusyBox there.")
    if "tool" not in answers:
        raise Invalid(
            f"{link.target} has no program {tool}. Copy it there, make it executable, "
            "and give its full path in the option 'tool'."
        )
    product = answers.get("phone") or answers.get("board") or name_in(ended.output) or answers.get("architecture")
    build = answers.get("android") or ", ".join(answers[key] for key in ("linux", "kernel") if key in answers)
    cores: set[int] = set()
    with contextlib.suppress(Invalid):
        cores = cores_in(answers.get("cores", ""))
    clocks = {core: answers.get(f"clock{core}", "") for core in cores}
    has_clocks = all(re.fullmatch("[0-9]{1,12}", clock) for clock in clocks.values())
    return RemoteSystem(
        product=product or link.target,
        build=build,
        tool_digest=answers["tool"].split()[0],
        package=answers.get("package"),
        boot_id=answers.get("boot"),
        cores=cores,
        clock_by_core={core: int(clock) for core, clock in clocks.items()} if has_clocks else {},
        has_taskset="taskset" in answers,
        traces={trace for trace in traces if f"holds{trace}" in answers},
    )
