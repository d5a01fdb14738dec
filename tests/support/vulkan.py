"""Finds a software Vulkan driver, on which the runtimes' GPU paths run without a GPU."""

import os
from ctypes.util import find_library
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Where .ci/run installs lavapipe, unless this variable names another conda prefix that has it.
LAVAPIPE = Path(os.environ.get("LAVAPIPE_PREFIX", ROOT / ".lavapipe"))
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


def software_driver():
    """The driver's manifest. Lavapipe comes first, since SwiftShader has no float16."""
    manifests = [*LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd*.json"), SWIFTSHADER]
    found = next((path for path in manifests if path.exists()), None)
    if found is None or find_library("vulkan") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No software Vulkan driver; .ci/run installs one.")
    return found


def vulkan_environment():
    """The variables that make that driver the only one. The Vulkan loader reads them as an instance is created."""
    manifest = str(software_driver())
    return {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest}
